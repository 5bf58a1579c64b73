//! Operators, which the parser gives as calls with special names.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

use super::Compiler;
use crate::base::value::Value;
use crate::expr::arithmetic::Operator;
use crate::expr::compare::Relation;
use crate::expr::constant::Constant;
use crate::expr::node::{ExprNode, Op, Presence};

impl Compiler<'_> {
    /// `None` if the call is not an operator.
    pub fn operator(&mut self, expr: &IdedExpr, call: &CallExpr) -> Option<Op> {
        Some(match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::LOGICAL_NOT, [operand]) => Op::Not(Box::new(self.node(operand))),
            (operators::NEGATE, [operand]) => Op::Negate(Box::new(self.node(operand))),
            (operators::LOGICAL_AND, [a, b]) => self.logic(a, b, false, Op::And),
            (operators::LOGICAL_OR, [a, b]) => self.logic(a, b, true, Op::Or),
            (operators::CONDITIONAL, [condition, then, otherwise]) => self.conditional(condition, then, otherwise),
            (operators::INDEX, [operand, key]) => self.index(expr, operand, key, Presence::Required),
            (operators::OPT_INDEX, [operand, key]) => self.index(expr, operand, key, Presence::Optional),
            (operators::OPT_SELECT, [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }]) => {
                self.select(expr, operand, field, Presence::Optional)
            }
            (operators::IN, [a, b]) => Op::In(self.pair(a, b)),
            (operators::EQUALS, [a, b]) => Op::Compare(Relation::Equal, self.pair(a, b)),
            (operators::NOT_EQUALS, [a, b]) => Op::Compare(Relation::NotEqual, self.pair(a, b)),
            (operators::LESS, [a, b]) => Op::Compare(Relation::Less, self.pair(a, b)),
            (operators::LESS_EQUALS, [a, b]) => Op::Compare(Relation::LessOrEqual, self.pair(a, b)),
            (operators::GREATER, [a, b]) => Op::Compare(Relation::Greater, self.pair(a, b)),
            (operators::GREATER_EQUALS, [a, b]) => Op::Compare(Relation::GreaterOrEqual, self.pair(a, b)),
            (operators::ADD, [a, b]) => Op::Arithmetic(Operator::Add, self.pair(a, b)),
            (operators::SUBSTRACT, [a, b]) => Op::Arithmetic(Operator::Subtract, self.pair(a, b)),
            (operators::MULTIPLY, [a, b]) => Op::Arithmetic(Operator::Multiply, self.pair(a, b)),
            (operators::DIVIDE, [a, b]) => {
                let pair = self.pair(a, b);
                self.check_division(&pair, &call.args, self.spans.whole(expr));
                Op::Arithmetic(Operator::Divide, pair)
            }
            (operators::MODULO, [a, b]) => Op::Arithmetic(Operator::Remainder, self.pair(a, b)),
            _ => return None,
        })
    }

    fn pair(&mut self, a: &IdedExpr, b: &IdedExpr) -> Box<[ExprNode; 2]> {
        Box::new([self.node(a), self.node(b)])
    }

    fn logic(&mut self, a: &IdedExpr, b: &IdedExpr, decisive: bool, op: fn(Box<[ExprNode; 2]>) -> Op) -> Op {
        let a = self.node(a);
        let is_settled = constant_bool(&a) == Some(decisive);
        let b = self.node_if(!is_settled, b);
        if is_settled || constant_bool(&b) == Some(decisive) {
            return Op::Constant(Constant::Plain(Value::Bool(decisive)));
        }
        op(Box::new([a, b]))
    }

    fn conditional(&mut self, condition: &IdedExpr, then: &IdedExpr, otherwise: &IdedExpr) -> Op {
        let condition = self.node(condition);
        let known = constant_bool(&condition);
        let then = self.node_if(known != Some(false), then);
        let otherwise = self.node_if(known != Some(true), otherwise);
        match known {
            Some(true) => then.op,
            Some(false) => otherwise.op,
            None => Op::Conditional(Box::new([condition, then, otherwise])),
        }
    }
}

fn constant_bool(node: &ExprNode) -> Option<bool> {
    if let Constant::Plain(Value::Bool(flag)) = node.constant()? { Some(*flag) } else { None }
}
