//! A resource profile: what running work holds, by the time at which each part is expected to come free.
//!
//! Reservations read one to see when there will be room, and shifting to fill its slots. Wake-ups and layouts play one
//! through, and book new work in it.

use std::collections::VecDeque;

use crate::resources::Resources;
use crate::units::Span;

/// `T` is what is held. Times count from the present, and the soonest comes first.
#[derive(Debug, Clone)]
pub(crate) struct ResourceProfile<T = Resources>(VecDeque<(Span, T)>);

impl<T> Default for ResourceProfile<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> FromIterator<(Span, T)> for ResourceProfile<T> {
    fn from_iter<I: IntoIterator<Item = (Span, T)>>(releases: I) -> Self {
        let mut releases = Vec::from_iter(releases);
        releases.sort_by_key(|&(after, _)| after);
        Self(releases.into())
    }
}

impl<T> ResourceProfile<T> {
    pub(crate) fn book(&mut self, until: Span, held: T) {
        self.0.insert(self.0.partition_point(|&(after, _)| after <= until), (until, held));
    }

    pub(crate) fn releases(&self) -> impl Iterator<Item = &(Span, T)> {
        self.0.iter()
    }

    pub(crate) fn times(&self) -> impl Iterator<Item = Span> {
        self.0.iter().map(|&(after, _)| after)
    }

    pub(crate) fn next_release(&self) -> Option<Span> {
        self.times().next()
    }

    /// Takes out the soonest release, if it comes by `time`.
    pub(crate) fn release_by(&mut self, time: Span) -> Option<(Span, T)> {
        self.0.pop_front_if(|(after, _)| *after <= time)
    }

    /// All that comes free by `time`.
    pub(crate) fn freed_by(&self, time: Span) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().take_while(move |(after, _)| *after <= time).map(|(_, held)| held)
    }

    /// The last release to wait for until `room` is enough, or `None` if it is already.
    pub(crate) fn last_awaited<R>(
        &self,
        mut room: R,
        is_enough: impl Fn(&R) -> bool,
        give_back: impl Fn(&mut R, &T),
    ) -> Option<&(Span, T)> {
        let is_awaited = |(_, held): &&(Span, T)| {
            let is_awaited = !is_enough(&room);
            give_back(&mut room, held);
            is_awaited
        };
        self.0.iter().take_while(is_awaited).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_comes_in_order_of_time_however_it_was_booked() {
        let mut profile: ResourceProfile<u32> =
            [(30, 4), (10, 1)].map(|(at, cores)| (Span::whole(at), cores)).into_iter().collect();
        profile.book(Span::whole(20), 2);
        let wait_for = |cores| profile.last_awaited(1, |&room| room >= cores, |room, freed| *room += freed);
        let waits = [1, 2, 3, 5].map(|cores| wait_for(cores).map(|(after, _)| after.as_f64()));
        assert_eq!(waits, [None, Some(10.0), Some(20.0), Some(30.0)]);
        assert_eq!(profile.freed_by(Span::whole(20)).sum::<u32>(), 3);
        assert_eq!([10, 19].map(|at| profile.release_by(Span::whole(at))), [Some((Span::whole(10), 1)), None]);
    }
}
