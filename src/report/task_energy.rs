//! What the attempts of one task add up to.

#[derive(Clone, Default)]
pub(super) struct TaskEnergy {
    pub position: u32,
    pub name: String,
    pub attempts: u64,
    pub seconds: f64,
    pub joules: f64,
}

impl TaskEnergy {
    pub(super) fn add(&mut self, other: &Self) {
        self.attempts += other.attempts;
        self.seconds += other.seconds;
        self.joules += other.joules;
    }
}
