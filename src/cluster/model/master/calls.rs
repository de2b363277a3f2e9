//! What the master does on each of the scheduler's calls.

use arrayvec::ArrayVec;

use super::{Contact, Master, MesosTask};
use crate::engine::{AttemptId, Call, ClusterSnapshot, Ending, Event, Launch, OfferId, ReportedState};
use crate::host::{Host, HostId};
use crate::units::Span;

impl Master {
    /// A call of the current subscription.
    pub fn call(&mut self, call: Call) {
        match call {
            Call::Cap { host, percent } => {
                let agent = self.numbers[&host];
                let now = self.now;
                self.change_power(|power| power.cap(agent, now, percent));
                self.events.push(Event::Capped(host, Ok(percent)));
            }
            Call::Switch(switch) => self.switch(switch),
            _ if !self.subscribed => {}
            Call::Accept { offers, launches, refuse } => self.accept(&offers, &launches, refuse),
            Call::Decline { offers, refuse } => {
                for offer in &offers {
                    self.allocator.decline(offer, refuse, self.now);
                }
            }
            Call::Pause(attempt) => self.set_paused(attempt, true),
            Call::Resume(attempt) => self.set_paused(attempt, false),
            Call::Suppress => self.allocator.suppress(),
            Call::Revive => self.allocator.revive(self.now),
            Call::Acknowledge(receipt) => self.acknowledge(&receipt),
            Call::Kill { attempt, host } => self.kill(attempt, host),
            Call::Reconcile(asked) if asked.is_empty() => {
                for id in self.tasks.ids_where(|task| self.is_known(task)) {
                    self.reconcile(id, None);
                }
            }
            Call::Reconcile(asked) => {
                for (id, host) in asked {
                    self.reconcile(id, Some(host));
                }
            }
            Call::ListHosts => {
                self.has_listed_hosts = true;
                let listed = self
                    .agents
                    .iter()
                    .filter(|agent| !matches!(agent.contact, Contact::Unreachable | Contact::Removed));
                let hosts = listed.map(|agent| Host {
                    online: agent.contact != Contact::Recovering && !agent.is_deactivated,
                    ..agent.host.clone()
                });
                self.events
                    .push(Event::Snapshot(ClusterSnapshot { hosts: hosts.collect(), ..ClusterSnapshot::default() }));
            }
            Call::Resubscribe => self.subscribe(),
            Call::Watch(_) => {}
        }
    }

    fn accept(&mut self, offers: &[OfferId], launches: &[Launch], refuse: Span) {
        let Some((agent, mut left)) = self.allocator.accept(offers) else {
            for launch in launches {
                self.send_from_master(launch.attempt.id, ReportedState::Ended(Ending::Dropped));
            }
            return;
        };
        for launch in launches {
            let id = launch.attempt.id;
            if !launch.claim.fits_in(&left) || self.known(id).is_some() {
                self.send_from_master(id, ReportedState::Ended(Ending::Invalid));
                continue;
            }
            left -= launch.claim;
            let held = launch.claim;
            let kill_grace = launch.task.program.kill_grace;
            let updates = ArrayVec::new();
            let forwarded = ReportedState::Pending;
            self.tasks.insert(
                id,
                MesosTask {
                    agent,
                    held,
                    kill_grace,
                    ends: None,
                    paused_with: None,
                    updates,
                    forwarded,
                    orphaned: false,
                },
            );
            if self.agents[agent].contact == Contact::Up {
                self.start(agent, launch);
            }
        }
        self.allocator.refuse(agent, left, refuse, self.now);
    }

    fn kill(&mut self, id: AttemptId, host: Option<HostId>) {
        match self.known(id) {
            Some(task) if self.agents[task.agent].contact == Contact::Up => self.terminate(id),
            Some(_) => {}
            None => self.reconcile(id, host),
        }
    }
}
