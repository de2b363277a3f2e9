//! Filling sites in their order. It finds a way for most gangs that fit, in less time than it takes to set up a search.

use super::problem::{allowance_for, longest, need_with_margin};
use crate::placement::{Admission, Entry, Site, SiteIndex};

/// Pairs of a member and a site. Past these, a summary of the sites is the quicker way to rule a gang out.
const MAX_TRIES: usize = 1024;

/// For each instance, its task's place among the members, and its site.
pub(super) fn first_fit(
    members: &[&Entry],
    sites: &[Site<'_>],
    admission: Admission<'_>,
) -> Option<Vec<(usize, SiteIndex)>> {
    let (duration, mut allowance) = (longest(members, Entry::time_needed), allowance_for(members, admission));
    let mut unplaced: Vec<_> = members.iter().map(|member| member.task.instances).enumerate().collect();
    let mut assignments = Vec::new();
    for (at, site) in sites.iter().enumerate().take(MAX_TRIES.div_ceil(members.len().max(1))) {
        let mut room = admission.room_within(site, duration, &allowance);
        unplaced.retain_mut(|(member, instances)| {
            let entry = members[*member];
            // Most sites have no room, and the margin takes longest to work out.
            let may_fit = entry.task.need_on(site.host).fits_in(&room);
            let Some(need) = may_fit.then(|| need_with_margin(entry, site, admission)).flatten() else { return true };
            while *instances > 0 && need.fits_in(&room) && allowance.take(site.power, admission.charge(entry, site)) {
                room -= need;
                *instances -= 1;
                assignments.push((*member, at));
            }
            *instances > 0
        });
        if unplaced.is_empty() {
            return Some(assignments);
        }
    }
    None
}
