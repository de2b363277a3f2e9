//! Getting the offers of a gang's hosts together. Offers are held only for a gang that fits now, and only briefly, so
//! two gangs cannot block each other. One that does not fit waits for its earmark.

use super::Engine;
use super::timers::Timer;
use crate::placement::{Keep, TaskKey};
use crate::resources::Resources;
use crate::units::Span;

const LONGEST_HOLD: Span = Span::whole(1);
/// After a gathering that did not start its gang.
const PAUSE: Span = Span::whole(2);
/// Gangs that are searched for at one time.
const CANDIDATES: usize = 16;

impl Engine {
    pub(super) fn review_muster(&mut self) {
        let is_free = self.muster.is_none() && !self.timers.is_set(&Timer::NextMuster);
        if !is_free
            || self.pause().is_some()
            || !self.fleet.is_surveyed()
            || self.queue.waiting_gangs(0).next().is_none()
        {
            return;
        }
        let Some((task, keep)) = self.first_gang_that_fits() else { return };
        if self.is_on_offer(&keep) || self.demand_offers() {
            self.muster = Some((task, keep));
            self.timers.set(Timer::Muster, self.now + LONGEST_HOLD);
        }
    }

    fn first_gang_that_fits(&self) -> Option<(TaskKey, Keep)> {
        let sites = self.free_sites();
        let free = sites.iter().map(|site| site.room).sum::<Resources>().with_watts(self.load().headroom());
        let has_a_chance = |&position: &usize| self.queue.gang_led_by(position).is_some_and(|need| need.fits_in(&free));
        self.queue.waiting_gangs(0).filter(has_a_chance).take(CANDIDATES).find_map(|position| {
            let members: Vec<_> =
                self.queue.ready_gang(position)?.into_iter().map(|member| &self.queue[member]).collect();
            let keep = Self::rooms_of_gang(&members, &sites, self.limits().for_entry(members[0], &self.queue))?;
            Some((members[0].key, keep))
        })
    }

    /// Whether the round is to wait for more offers.
    pub(super) fn is_mustering(&self) -> bool {
        self.muster.as_ref().is_some_and(|(_, keep)| self.timers.is_set(&Timer::Muster) && !self.is_on_offer(keep))
    }

    /// With the round that it was for.
    pub(super) fn end_muster(&mut self) {
        let Some((task, _)) = self.muster.take() else { return };
        let pause = if self.queue.waiting(task).is_some() { PAUSE } else { Span::ZERO };
        self.timers.clear(Timer::Muster);
        self.timers.set(Timer::NextMuster, self.now + pause);
    }
}
