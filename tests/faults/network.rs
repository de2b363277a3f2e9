//! Messages on their way between the scheduler and the master.

use std::collections::BTreeMap;

use fastrand::Rng;
use wattpack::engine::{Call, Event};
use wattpack::units::{Span, Time};

#[derive(Debug, Clone)]
pub enum Message {
    Call(Call),
    Event(Event),
}

pub struct Network {
    rng: Rng,
    /// Of a thousand messages, how many meet each kind of error.
    pub error_rate: u32,
    /// By arrival: the subscription that each belongs to, and the message.
    in_flight: BTreeMap<(Time, u64), (u32, Message)>,
    sent: u64,
    /// The arrival of the last message that must not be overtaken, in each direction.
    ordered: [Time; 2],
}

impl Network {
    pub fn new(rng: Rng, error_rate: u32) -> Self {
        Self { rng, error_rate, in_flight: BTreeMap::new(), sent: 0, ordered: Default::default() }
    }

    fn goes_wrong(&mut self) -> bool {
        self.rng.u32(..1000) < self.error_rate
    }

    /// Says whether the sender notices a failure. The message may arrive all the same, however late.
    pub fn send(&mut self, subscription: u32, message: Message, now: Time) -> bool {
        // Mesos promises nothing for these. The rest arrive in order, or the connection breaks.
        let (unreliable, repeatable) = match &message {
            Message::Event(Event::Update(_) | Event::HostLost(_) | Event::Rescinded(_)) => (true, true),
            Message::Call(Call::Acknowledge(_) | Call::Kill { .. } | Call::Reconcile(_)) => (true, true),
            Message::Call(Call::Accept { .. }) => (true, false),
            _ => (false, false),
        };
        let direction = usize::from(matches!(message, Message::Call(_)));
        let noticed = direction == 1 && self.goes_wrong() && self.rng.bool();
        let copies = match () {
            () if noticed => self.rng.usize(..2),
            () if unreliable && self.goes_wrong() => 0,
            () if repeatable && self.goes_wrong() => 2,
            () => 1,
        };
        for _ in 0..copies {
            let longest = if noticed || self.goes_wrong() { 15_000 } else { 20 };
            let at = (now + Span::from_thousandths(self.rng.i64(0..longest))).max(self.ordered[direction]);
            if !unreliable && !noticed {
                self.ordered[direction] = at;
            }
            self.sent += 1;
            self.in_flight.insert((at, self.sent), (subscription, message.clone()));
        }
        noticed
    }

    pub fn deadline(&self) -> Option<Time> {
        self.in_flight.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn receive(&mut self, now: Time) -> Option<(u32, Message)> {
        self.in_flight.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
