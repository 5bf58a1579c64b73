//! The `aggregate` step, compiled.

use std::time::Duration;

use super::{Action, Stage, Target};
use crate::expr::{Program, Slot};

/// Spans are in milliseconds.
#[derive(Debug)]
pub struct Aggregate {
    /// Without one, the record's timestamp.
    pub time: Option<Program>,
    pub window: Windowing,
    pub grace: i64,
    /// How far an event's time may lie ahead of the clock, and of its record's timestamp.
    pub max_ahead: i64,
    pub idle: Option<i64>,
    pub late: Option<Target>,
    pub emit: Results,
    /// In the order of their names, which is how they are stored.
    pub fields: Vec<Measure>,
    /// Places in `fields`, in the file's order.
    pub shown: Vec<usize>,
    /// That of `window`, unless it is running.
    pub slot: Option<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windowing {
    /// One result for each key, which never closes.
    Running,
    /// They tumble if the two are equal.
    Fixed {
        size: i64,
        every: i64,
    },
    Session {
        gap: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    Final,
    Updates,
}

#[derive(Debug)]
pub struct Measure {
    pub name: String,
    pub function: AggregateFunction,
    /// Only `count` can do without.
    pub argument: Option<Program>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    First,
    Last,
}

impl AggregateFunction {
    pub const NAMES: [(&str, AggregateFunction); 7] = [
        ("count", AggregateFunction::Count),
        ("sum", AggregateFunction::Sum),
        ("min", AggregateFunction::Min),
        ("max", AggregateFunction::Max),
        ("avg", AggregateFunction::Avg),
        ("first", AggregateFunction::First),
        ("last", AggregateFunction::Last),
    ];
}

impl Aggregate {
    pub const WINDOW_FIELDS: [&str; 2] = ["start", "end"];

    /// All that its stored state depends on, in words that are stored with that state.
    pub fn outline(&self) -> String {
        let window = match self.window {
            Windowing::Running if self.time.is_some() => "running in event time".to_owned(),
            Windowing::Running => "running".to_owned(),
            Windowing::Fixed { size, every } if size == every => format!("tumbling {size}ms"),
            Windowing::Fixed { size, every } => format!("hopping {size}ms every {every}ms"),
            Windowing::Session { gap } => format!("session {gap}ms"),
        };
        let fields =
            self.fields.iter().map(|it| format!(", {}: {}", it.name, AggregateFunction::NAMES[it.function as usize].0));
        let emit = if self.emit == Results::Final { "final" } else { "updates" };
        format!("{window}, {emit}{}", String::from_iter(fields))
    }

    pub fn millis(span: Duration) -> i64 {
        span.as_millis() as i64
    }
}

impl Stage {
    /// With its place among the steps. A stage has one at most.
    pub fn aggregate(&self) -> Option<(usize, &Aggregate)> {
        self.steps.iter().enumerate().find_map(|(at, step)| match &step.action {
            Action::Aggregate(aggregate) => Some((at, &**aggregate)),
            _ => None,
        })
    }
}
