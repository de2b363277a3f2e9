//! What the user has opened on the page.

use serde::{Deserialize, Serialize};

use crate::workload::RunId;

/// It is kept in the fragment of the page's address.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::service) struct Selection {
    pub run: Option<RunId>,
    /// A position in the workload.
    pub task: Option<u32>,
    pub runs_before: Option<RunId>,
    pub tasks_from: Option<u32>,
    pub hosts_from: Option<usize>,
    /// List tasks that are done, too.
    pub all: Option<bool>,
}

impl Selection {
    pub(super) fn link(self) -> String {
        format!("#{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }
}
