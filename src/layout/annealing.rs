//! A search for the order in which a batch with dependencies ends soonest.
//!
//! It tries thousands, so it judges each in a rough model that is far quicker than the simulator: whenever a task ends, each ready task starts that fits, in that
//! order. Annealing moves one task at a time. After each move the batch is played backwards and forwards again, which
//! closes gaps. The RNG is seeded and the effort is counted in steps, so the same input always gives the same order.

use std::cmp::Reverse;

use fastrand::Rng;

use crate::placement::{Entry, Outlook, ResourceProfile};
use crate::resources::Resources;
use crate::units::{Span, Watts};

/// Past this, the search would get too little done in its time.
const MAX_INSTANCES: u32 = 150;

/// Tries at fitting an instance on a host, for the whole search.
const MAX_STEPS: usize = 12_000_000;
/// The most moves, for each pair of tasks.
const MOVES_PER_PAIR: usize = 2;
/// A move that costs this part of the makespan is at first taken about one time in three.
const FIRST_TEMPERATURE: f64 = 0.01;

/// The best order that is found from `first`. `None` if the batch is too large, or has a task that fits nowhere.
pub(super) fn improve(&Outlook { entries, hosts, power }: &Outlook<'_>, first: Vec<usize>) -> Option<Vec<usize>> {
    let task_of = |entry: &Entry| {
        let suited = hosts.iter().enumerate().filter(|(_, host)| entry.task.selector.admits(host));
        let mut needs: Vec<_> = suited.map(|(at, host)| (at, entry.task.need_on(host))).collect();
        needs.retain(|(at, need)| need.fits_in(&hosts[*at].total) && need.watts <= power);
        needs.sort_by_key(|(_, need)| need.watts);
        let after = entry.task.after.iter().map(|&earlier| earlier as usize).collect();
        let runtime = entry.runtime?.max(Span::from_thousandths(1));
        (!needs.is_empty()).then_some(LayoutTask { needs, runtime, instances: entry.unstarted, after })
    };
    let is_small = entries.iter().map(|entry| entry.unstarted).sum::<u32>() <= MAX_INSTANCES;
    let tasks: Vec<_> = is_small.then(|| entries.iter().map(task_of).collect::<Option<_>>())??;
    Some(LayoutSearch::new(&tasks, hosts.iter().map(|host| host.total).collect(), power).improve(first))
}

struct LayoutTask {
    /// What an instance takes on each host that suits it, the cheapest first.
    needs: Vec<(usize, Resources)>,
    /// Above 0.
    runtime: Span,
    instances: u32,
    after: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Way {
    Forwards,
    /// With every dependency turned round.
    Backwards,
}

struct LayoutSearch<'a> {
    tasks: &'a [LayoutTask],
    dependents: Vec<Vec<usize>>,
    rooms: Vec<Resources>,
    /// What the budget leaves.
    power: Watts,
    /// Of each task in the last play.
    ends: Vec<Span>,
    steps: usize,
}

impl<'a> LayoutSearch<'a> {
    /// Each task must fit some empty host, and `power`.
    fn new(tasks: &'a [LayoutTask], rooms: Vec<Resources>, power: Watts) -> Self {
        let mut dependents = vec![Vec::new(); tasks.len()];
        for (later, task) in tasks.iter().enumerate() {
            task.after.iter().for_each(|&earlier| dependents[earlier].push(later));
        }
        Self { tasks, dependents, rooms, power, ends: vec![Span::ZERO; tasks.len()], steps: 0 }
    }

    /// The best order that was found. It is `first` unless another ends sooner.
    fn improve(mut self, first: Vec<usize>) -> Vec<usize> {
        let mut rng = Rng::with_seed(0);
        let mut current = (self.play(&first, Way::Forwards), first);
        let mut best = current.clone();
        let (bound, moves) = (self.longest_chain(), MOVES_PER_PAIR * self.tasks.len().pow(2));
        for done in 0..moves {
            let effort = (self.steps as f64 / MAX_STEPS as f64).max(done as f64 / moves as f64);
            if effort >= 1.0 || best.0 <= bound {
                break;
            }
            let mut order = current.1.clone();
            let moved = order.remove(rng.usize(..order.len()));
            order.insert(rng.usize(..=order.len()), moved);
            let tried = self.close_gaps(order);
            let temperature = FIRST_TEMPERATURE * (1.0 - effort) * best.0.as_f64();
            if tried.0 < best.0 {
                best = tried.clone();
            }
            if tried.0.as_f64() - current.0.as_f64() <= -temperature * rng.f64().ln() {
                current = tried;
            }
        }
        best.1
    }

    /// The better of an order and what playing it back and forth makes of it, with its makespan.
    fn close_gaps(&mut self, order: Vec<usize>) -> (Span, Vec<usize>) {
        let makespan = self.play(&order, Way::Forwards);
        let mut turned = order.clone();
        turned.sort_by_key(|&task| Reverse(self.ends[task]));
        self.play(&turned, Way::Backwards);
        turned.sort_by_key(|&task| Reverse(self.ends[task]));
        let after_turning = self.play(&turned, Way::Forwards);
        if after_turning <= makespan { (after_turning, turned) } else { (makespan, order) }
    }

    /// No order ends sooner than this.
    fn longest_chain(&self) -> Span {
        let mut order: Vec<_> = (0..self.tasks.len()).collect();
        order.sort_by_key(|&task| self.ends[task]);
        let mut ends = vec![Span::ZERO; order.len()];
        for task in order {
            let LayoutTask { after, runtime, .. } = &self.tasks[task];
            ends[task] = *runtime + after.iter().map(|&earlier| ends[earlier]).max().unwrap_or_default();
        }
        ends.into_iter().max().unwrap_or_default()
    }

    /// Gives the makespan, and sets each task's end.
    fn play(&mut self, order: &[usize], way: Way) -> Span {
        let Self { tasks, dependents, rooms, power, ends, steps } = self;
        let sides = |task: usize| match way {
            Way::Forwards => (&tasks[task].after, &dependents[task]),
            Way::Backwards => (&dependents[task], &tasks[task].after),
        };
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &task)| places[task] = place);
        let mut unmet: Vec<_> = (0..tasks.len()).map(|task| sides(task).0.len()).collect();
        let mut unstarted: Vec<_> = tasks.iter().map(|task| task.instances).collect();
        let mut unfinished = unstarted.clone();
        let mut ready: Vec<_> = order.iter().copied().filter(|&task| unmet[task] == 0).collect();
        let mut running = ResourceProfile::default();
        let mut now = Span::ZERO;
        loop {
            ready.retain(|&task| {
                for (choice, &(host, need)) in tasks[task].needs.iter().enumerate() {
                    *steps += 1;
                    while unstarted[task] > 0 && need.watts <= *power && need.fits_in(&rooms[host]) {
                        rooms[host] -= need;
                        *power -= need.watts;
                        unstarted[task] -= 1;
                        *steps += 1;
                        running.book(now + tasks[task].runtime, (task, choice));
                    }
                }
                unstarted[task] > 0
            });
            let Some(next) = running.next_release() else { return now };
            now = next;
            while let Some((_, (task, choice))) = running.release_by(now) {
                let (host, need) = tasks[task].needs[choice];
                rooms[host] += need;
                *power += need.watts;
                unfinished[task] -= 1;
                ends[task] = now;
                for &next in sides(task).1.iter().filter(|_| unfinished[task] == 0) {
                    unmet[next] -= 1;
                    if unmet[next] == 0 {
                        ready.insert(ready.partition_point(|&other| places[other] < places[next]), next);
                    }
                }
            }
        }
    }
}
