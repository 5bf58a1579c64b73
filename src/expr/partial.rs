//! Evaluation where only some names have values, as for a tombstone.

use super::node::{ExprNode, Op};
use super::{EvalError, Frame, Program, Slot};

/// The names that can be read.
pub struct Known {
    slots: Vec<Slot>,
    /// These could not be computed, for the reason given. That matters only to what reads them.
    failures: Vec<(Slot, String)>,
}

impl Known {
    pub fn of(slots: impl IntoIterator<Item = Slot>) -> Known {
        Known { slots: slots.into_iter().collect(), failures: Vec::new() }
    }

    pub fn add(&mut self, slot: Slot) {
        self.slots.push(slot);
    }

    pub fn add_failure(&mut self, slot: Slot, error: &EvalError) {
        self.slots.push(slot);
        self.failures.push((slot, error.to_string()));
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.slots.contains(&slot) && self.failures.iter().all(|(failed, _)| *failed != slot)
    }

    pub fn forget(&mut self, slot: Slot) {
        self.slots.retain(|known| *known != slot);
    }

    /// Whether the program reads no other name.
    pub fn covers(&self, program: &Program) -> Result<bool, EvalError> {
        self.covers_node(&program.root)
    }

    /// `None` if the answer depends on another name. One side of `&&` or `||` can give it alone.
    pub fn test<'a>(&self, condition: &'a Program, frame: &mut Frame<'a>) -> Result<Option<bool>, EvalError> {
        self.test_node(&condition.root, frame)
    }

    fn covers_node(&self, node: &ExprNode) -> Result<bool, EvalError> {
        if node.reads(&|slot| !self.slots.contains(&slot)) {
            return Ok(false);
        }
        match self.failures.iter().find(|(failed, _)| node.reads(&|slot| slot == *failed)) {
            Some((_, message)) => Err(EvalError::composed(message.clone())),
            None => Ok(true),
        }
    }

    fn test_node<'a>(&self, node: &'a ExprNode, frame: &mut Frame<'a>) -> Result<Option<bool>, EvalError> {
        match &node.op {
            Op::Not(operand) => Ok(self.test_node(operand, frame)?.map(|holds| !holds)),
            Op::And(sides) | Op::Or(sides) => {
                let decisive = matches!(node.op, Op::Or(_));
                match sides.each_ref().map(|side| self.test_node(side, frame)) {
                    [Ok(Some(answer)), _] | [_, Ok(Some(answer))] if answer == decisive => Ok(Some(decisive)),
                    [Ok(None), _] | [_, Ok(None)] => Ok(None),
                    [left, right] => left.and(right),
                }
            }
            _ => self.covers_node(node)?.then(|| node.test(frame)).transpose(),
        }
    }
}

impl Program {
    pub fn reads(&self, slot: Slot) -> bool {
        self.root.reads(&|read| read == slot)
    }
}

impl ExprNode {
    fn reads(&self, is_it: &dyn Fn(Slot) -> bool) -> bool {
        if let Op::Slot(slot) = self.op { is_it(slot) } else { self.any_child(&|child| child.reads(is_it)) }
    }
}
