//! Following the master's list of hosts.

use foldhash::HashSet;

use super::{HostChange, HostState, Hosts};
use crate::engine::context::Context;
use crate::host::{Host, HostId, HostKey, PowerState};
use crate::units::Span;

impl Hosts {
    /// Takes in the master's list. A host that has not been on it for `grace` is lost.
    pub(in crate::engine) fn update(&mut self, listed: Vec<Host>, grace: Span, cx: &mut Context) {
        let ids: HashSet<_> = listed.iter().map(|host| &host.id).collect();
        let names: HashSet<_> = listed.iter().map(|host| &host.name).collect();
        let missing = self.iter().filter(|(_, known)| !ids.contains(&known.host.id));
        for (key, is_replaced) in
            missing.map(|(key, known)| (key, names.contains(&known.host.name))).collect::<Vec<_>>()
        {
            self.update_missing(key, is_replaced, grace, cx);
        }
        for host in listed {
            match self.key_of(&host.id) {
                Some(key) => self.update_listed(key, host, cx),
                None => {
                    let state = HostState::listed(&host);
                    let key = self.insert(host, state);
                    cx.record(self.hosts[key].stored());
                }
            }
        }
    }

    fn update_listed(&mut self, key: HostKey, mut host: Host, cx: &mut Context) {
        let known = &mut self.hosts[key];
        let old = &known.host;
        if !host.online {
            // A new leader knows nothing yet of what runs there.
            host.others_draw = host.others_draw.max(old.others_draw);
        }
        if host == *old && known.state.is_listed() {
            return;
        }
        let is_resized = (old.total, old.idle, &old.attributes) != (host.total, host.idle, &host.attributes);
        let state =
            if known.state == HostState::Avoided && host.online { known.state } else { HostState::listed(&host) };
        known.host = host;
        self.changes.push(if is_resized { HostChange::Resized(key) } else { HostChange::Updated(key) });
        self.transition(key, state);
        cx.record(self.hosts[key].stored());
    }

    /// A machine that `is_replaced` is back under a new id, and is counted there.
    fn update_missing(&mut self, key: HostKey, is_replaced: bool, grace: Span, cx: &mut Context) {
        if is_replaced {
            self.switch(key, PowerState::On, cx);
        }
        let known = &mut self.hosts[key];
        let before = known.stored();
        let since = known.state.missing_since().unwrap_or(cx.now);
        let is_lost = is_replaced || known.state.is_lost() || known.is_on() && cx.now - since >= grace;
        if is_replaced {
            known.count_as_off();
            self.changes.push(HostChange::Updated(key));
        }
        self.transition(key, if is_lost { HostState::Lost { since } } else { HostState::Unreachable { since } });
        let known = &self.hosts[key];
        if is_lost && known.attempts.is_empty() && !known.may_draw() {
            self.forget(key, cx);
        } else if known.stored() != before {
            cx.record(known.stored());
        }
    }

    /// The master says that a host which it no longer lists has shut down.
    pub(in crate::engine) fn mark_off(&mut self, id: &HostId, cx: &mut Context) {
        if let Some(key) = self.key_of(id).filter(|&key| !self.hosts[key].state.is_listed() && self.hosts[key].is_on())
        {
            self.hosts[key].count_as_off();
            cx.record(self.hosts[key].stored());
            self.changes.push(HostChange::Updated(key));
        }
    }
}
