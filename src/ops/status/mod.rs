//! How a stage is doing, from Kafka alone, so that it can be told with every instance down. Everything here blocks.

mod backlog;
mod causes;
mod event_time;
mod input;
mod key;
mod monitor;
mod part_monitor;
mod report;
mod scan;
mod snapshot;
mod survey;
mod tally;
mod trend;

pub use input::{Basis, InputPosition, InputRole};
pub use key::{KeyReport, Sighting, find_key};
pub use monitor::Monitor;
pub use report::{EventTimeStatus, FailureCause, PartitionStatus, SlowestInput, StageStatus};
pub use scan::scan;
pub use snapshot::{Observer, Snapshot};
pub use survey::{Survey, Surveyor};
