//! Finds the parts of a name's value that an expression can see. Where in doubt, it sees all.

use super::node::{ExprNode, Loop, LoopKind, Op};
use super::{Program, Slot};
use crate::base::value::Projection;

/// Paths begin at this name or loop variable.
#[derive(Clone, Copy)]
enum Root {
    Slot(Slot),
    Local(usize),
}

impl Program {
    /// Adds what it reads of the slot's value.
    pub fn project(&self, slot: Slot, read: &mut Projection) {
        self.root.project(Root::Slot(slot), read);
    }
}

impl ExprNode {
    /// Adds what is read if all of this node's result is.
    fn project(&self, root: Root, read: &mut Projection) {
        if let Some(part) = self.follow(root, read) {
            *part = Projection::WHOLE;
        }
    }

    /// If the node is a path from the root, returns its end, of which nothing is read yet. Adds all else that it reads.
    fn follow<'p>(&self, root: Root, read: &'p mut Projection) -> Option<&'p mut Projection> {
        match (&self.op, root) {
            (Op::Slot(slot), Root::Slot(own)) if *slot == own => return Some(read),
            (Op::Local(depth), Root::Local(own)) if *depth == own => return Some(read),
            (Op::Select(select), _) => return Some(select.operand.follow(root, read)?.read_field(&select.field)),
            (Op::Index(pair, _), _) => {
                pair[1].project(root, read);
                let operand = pair[0].follow(root, read)?;
                return Some(match pair[1].constant_text() {
                    Some(name) => operand.read_field(name),
                    None => operand.read_items(),
                });
            }
            (Op::Has(operand, field), _) => _ = operand.follow(root, read)?.read_field(field),
            (Op::Call(function, args), _) if function.name == "size" && args.len() == 1 => {
                args[0].follow(root, read)?.read_items();
            }
            (Op::Loop(each), _) if each.keeps_no_item() => {
                let mut of_item = Projection::default();
                each.parts().for_each(|part| part.project(root, read));
                let range = each.range.follow(root, read)?;
                each.parts().for_each(|part| part.project(Root::Local(each.local), &mut of_item));
                range.read_items().add(&of_item);
            }
            _ => {
                let read = std::cell::RefCell::new(read);
                self.any_child(&|child| {
                    child.project(root, &mut read.borrow_mut());
                    false
                });
            }
        }
        None
    }
}

impl Loop {
    /// Whether an item is seen only through the loop's one variable.
    fn keeps_no_item(&self) -> bool {
        use LoopKind::{All, Exists, ExistsOne, Filter, Map};
        !self.has_two_variables && matches!(self.kind, All | Exists | ExistsOne | Map | Filter(Some(_)))
    }

    fn parts(&self) -> impl Iterator<Item = &ExprNode> {
        let result = if let LoopKind::Filter(result) = &self.kind { result.as_ref() } else { None };
        [&self.body].into_iter().chain(result)
    }
}
