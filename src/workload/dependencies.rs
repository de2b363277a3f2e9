//! The dependency graph that `after` defines.

use std::sync::Arc;

use super::Task;

/// For each task, the positions of the tasks that wait for it.
pub(crate) fn dependents(tasks: &[Arc<Task>]) -> Vec<Vec<u32>> {
    let mut dependents = vec![Vec::new(); tasks.len()];
    for (position, task) in tasks.iter().enumerate() {
        for &earlier in &task.after {
            dependents[earlier as usize].push(position as u32);
        }
    }
    dependents
}

/// Positions of tasks of which each waits for the next, and the last for the first.
pub(super) fn find_cycle(tasks: &[Arc<Task>]) -> Option<Vec<usize>> {
    let dependents = dependents(tasks);
    let mut unmet: Vec<usize> = tasks.iter().map(|task| task.after.len()).collect();
    let mut free: Vec<usize> = (0..tasks.len()).filter(|&position| unmet[position] == 0).collect();
    while let Some(position) = free.pop() {
        for &dependent in &dependents[position] {
            unmet[dependent as usize] -= 1;
            if unmet[dependent as usize] == 0 {
                free.push(dependent as usize);
            }
        }
    }
    // Every task that is left waits for another that is left, so a walk among them must come back on itself.
    let mut position = unmet.iter().position(|&count| count > 0)?;
    let mut walk = Vec::new();
    let mut step_at = vec![None; tasks.len()];
    while step_at[position].is_none() {
        step_at[position] = Some(walk.len());
        walk.push(position);
        position = tasks[position].after.iter().map(|&earlier| earlier as usize).find(|&earlier| unmet[earlier] > 0)?;
    }
    Some(walk.split_off(step_at[position]?))
}
