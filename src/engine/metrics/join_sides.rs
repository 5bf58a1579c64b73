//! What has become of the records of each side of a join. They end in several parts of its stage.

use super::ledger::Ledger;
use crate::plan::Stage;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SideOutcomes {
    pub matched: u64,
    pub unmatched: u64,
    pub late: u64,
    pub dead_letters: u64,
    pub filtered: u64,
}

/// Gives the outcomes of the stage's own side and of the other, for the join that the part `joining` begins with.
pub fn outcomes(parts: &[(&Stage, &Ledger)], joining: usize) -> [SideOutcomes; 2] {
    let earlier_joins = parts.iter().filter(|(part, _)| part.part < joining && part.joins());
    let first = earlier_joins.map(|(part, _)| part.part).max().unwrap_or(0);
    let mut sides = [SideOutcomes::default(); 2];
    for (part, Ledger { tally, breakdown, .. }) in parts {
        let side = match part.side_of {
            Some(number) if number == joining => &mut sides[1],
            None if (first..joining).contains(&part.part) => &mut sides[0],
            None if part.part == joining => {
                for (at, side) in sides.iter_mut().enumerate() {
                    let [late, dead_letters] = breakdown.turned_away[at];
                    [side.unmatched, side.matched] = breakdown.joined[at];
                    (side.late, side.dead_letters) = (late, side.dead_letters + dead_letters);
                }
                continue;
            }
            _ => continue,
        };
        // The results of an earlier join are this one's own side, but what that join has turned away is not.
        let of_earlier_join: u64 = breakdown.turned_away.iter().map(|[_, dead_letters]| dead_letters).sum();
        side.dead_letters += tally.dead_letters.saturating_sub(of_earlier_join);
        side.filtered += tally.filtered;
    }
    sides
}
