//! Does once, while compiling, what a call would do with a constant pattern or time zone on every record.

use bumpalo::Bump;
use cel::IdedExpr;

use super::Compiler;
use crate::base::value::Value;
use crate::expr::error::SourceSite;
use crate::expr::functions::{Function, Preparation, WithPattern, time};
use crate::expr::node::{ExprNode, Op, Prepared, PreparedCall};
use crate::expr::pattern::Pattern;
use crate::expr::{CompileError, Frame, Warning};

impl Compiler<'_> {
    pub fn prepare(&mut self, function: &'static Function, mut args: Vec<ExprNode>, written: &[&IdedExpr]) -> Op {
        let text = |at: usize| args.get(at).and_then(ExprNode::constant_text);
        let at = if let Some(Preparation::Zone(at, _)) = function.preparation { at } else { 1 };
        let prepared = match (function.preparation, text(at)) {
            (Some(Preparation::Pattern(run)), Some(source)) => self.pattern(source, written[1]).and_then(|pattern| {
                self.try_out(run, &pattern, text(2), written)?;
                Ok(Prepared::Pattern(run, pattern))
            }),
            (Some(Preparation::Zone(_, run)), Some(name)) => time::zone(name)
                .map(|zone| Prepared::Zone(run, zone))
                .map_err(|error| CompileError::new(self.spans.whole(written[at]), error.cause())),
            (None, Some(source)) if function.name == "matches" => match self.pattern(source, written[1]) {
                Ok(pattern) => return Op::Matches(Box::new(args.swap_remove(0)), Box::new(pattern)),
                Err(error) => Err(error),
            },
            (None, Some(_)) if function.name == "replace" => {
                self.warn_of_pattern(written[1]);
                return Op::Call(function, args.into());
            }
            _ => return Op::Call(function, args.into()),
        };
        match prepared {
            Ok(prepared) => Op::PreparedCall(Box::new(PreparedCall { function, args: args.into(), prepared })),
            Err(error) => self.refuse_if_reachable(error),
        }
    }

    fn pattern(&self, source: &str, written: &IdedExpr) -> Result<Pattern, CompileError> {
        Pattern::constant(source, &self.scope.patterns).map_err(|reason| {
            CompileError::new(self.spans.whole(written), format!("this is not a valid regular expression: {reason}"))
        })
    }

    /// A call on empty text shows whether the pattern's groups fit the function and the replacement.
    fn try_out(
        &mut self,
        run: WithPattern,
        pattern: &Pattern,
        replacement: Option<&str>,
        written: &[&IdedExpr],
    ) -> Result<(), CompileError> {
        let (arena, replacement) = (Bump::new(), replacement.unwrap_or_default());
        let span = self.spans.whole(written[written.len().min(3) - 1]);
        let has_dollar = |pair: &[u8]| matches!(pair, [b'$', b'1'..=b'9' | b'{']);
        if pattern.groups() > 0 && self.source.as_bytes()[span.clone()].windows(2).any(has_dollar) && written.len() > 2
        {
            let site = SourceSite::new(&self.source[span.clone()]);
            let message = format!("`regex.replace` writes the `$` of {site} as it stands");
            self.scope.warnings.push(Warning { message, fix: r#"for a group, write `r"\1"`"# });
        }
        let args = ["", "", replacement].map(Value::String);
        match run(&mut Frame::for_constants(&arena), &args[..written.len().min(3)], pattern) {
            Err(error) if !error.is_over_budget() => Err(CompileError::new(span, error.cause())),
            _ => Ok(()),
        }
    }

    /// It is no error, since the text may be meant as it stands.
    fn warn_of_pattern(&mut self, old: &IdedExpr) {
        const SIGNS: [&str; 16] =
            [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\b", r"\.", r"\p{", ".*", ".+", "]+", "]*", "]{", "[^", "(?"];
        let written = &self.source[self.spans.whole(old)];
        let is_raw = written.starts_with(['r', 'R']) && written[1..].starts_with(['"', '\'']);
        let has_range = ["0-9", "a-z", "A-Z"].iter().any(|range| written.contains('[') && written.contains(range));
        if is_raw && (has_range || SIGNS.iter().any(|sign| written.contains(sign))) {
            let message = format!("`replace` looks for {} as plain text, not as a pattern", SourceSite::new(written));
            let fix = "write `regex.replace(text, pattern, replacement)`; for plain text, use a string without `r`";
            self.scope.warnings.push(Warning { message, fix });
        }
    }
}
