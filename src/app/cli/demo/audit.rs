//! Accounts for every order that was sent.

use std::collections::{HashMap, HashSet};
use std::fmt;

use indicatif::HumanCount;

use super::orders::{DemoOrder, OrderKind};
use super::shop::{CHARGED, DEAD_LETTERS, SOURCE};

#[derive(Debug, Default)]
pub struct Audit {
    sent: u64,
    delivered: u64,
    filtered: u64,
    dead_lettered: u64,
    lost: u64,
    repeated: u64,
    misplaced: u64,
    out_of_order: u64,
    charges: u64,
    uncharged: u64,
    overcharged: u64,
    charged_out_of_order: u64,
}

impl Audit {
    /// Orders `0..sent` went in, in that order. The others are in the order read, or charged by the service.
    pub fn of(sent: u64, delivered: &[DemoOrder], dead_letters: &[DemoOrder], charges: &[DemoOrder]) -> Audit {
        let (delivered_count, dead_lettered) = (delivered.len() as u64, dead_letters.len() as u64);
        let mut audit = Audit { sent, delivered: delivered_count, dead_lettered, ..Audit::default() };

        let mut records_of = HashMap::<u64, u64>::new();
        for (orders, belong) in
            [(delivered, &[OrderKind::Paid][..]), (dead_letters, &[OrderKind::WithoutItems, OrderKind::CutShort])]
        {
            for order in orders {
                *records_of.entry(order.0).or_default() += 1;
                audit.misplaced += u64::from(order.0 >= sent || !belong.contains(&order.kind()));
            }
        }
        for order in (0..sent).map(DemoOrder) {
            match records_of.get(&order.0) {
                Some(records) => audit.repeated += records - 1,
                None if order.kind() == OrderKind::Cancelled => audit.filtered += 1,
                None => audit.lost += 1,
            }
        }
        let mut owed: HashSet<_> = (0..sent).map(DemoOrder).filter(|order| order.kind() == OrderKind::Paid).collect();
        audit.overcharged = charges.iter().filter(|order| !owed.remove(order)).count() as u64;
        (audit.charges, audit.uncharged) = (charges.len() as u64, owed.len() as u64);
        (audit.out_of_order, audit.charged_out_of_order) = (overtaken(delivered), overtaken(charges));
        audit
    }

    pub fn is_clean(&self) -> bool {
        self.sent == self.delivered + self.filtered + self.dead_lettered
            && self.lost + self.repeated + self.misplaced + self.out_of_order == 0
            && self.uncharged + self.overcharged + self.charged_out_of_order == 0
    }
}

/// Counts the orders that come after a later order of their customer.
fn overtaken(orders: &[DemoOrder]) -> u64 {
    let mut previous_of = HashMap::new();
    orders.iter().filter(|order| previous_of.insert(order.customer(), order.0) > Some(order.0)).count() as u64
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("  in", self.sent, SOURCE),
            ("= delivered", self.delivered, CHARGED),
            ("+ filtered", self.filtered, "(cancelled)"),
            ("+ dead-lettered", self.dead_lettered, DEAD_LETTERS),
        ];
        for (label, count, place) in rows {
            writeln!(f, "     {label:<16}{:>8}  {place}", HumanCount(count).to_string())?;
        }
        let Audit { lost, repeated, misplaced, out_of_order, .. } = self;
        writeln!(f, "\n     {lost} lost, {repeated} repeated, {misplaced} misplaced, {out_of_order} out of order")?;
        let Audit { uncharged, overcharged, charged_out_of_order: disordered, .. } = self;
        let charges = HumanCount(self.charges);
        writeln!(f, "     {charges} charges: {uncharged} missing, {overcharged} too many, {disordered} out of order")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENT: u64 = 2_000;

    fn audit_after(damage: impl FnOnce(&mut Vec<DemoOrder>)) -> Audit {
        audit_of(|delivered, _| damage(delivered))
    }

    fn audit_of(damage: impl FnOnce(&mut Vec<DemoOrder>, &mut Vec<DemoOrder>)) -> Audit {
        let kept = (0..SENT).map(DemoOrder).filter(|order| order.kind() != OrderKind::Cancelled);
        let (mut delivered, dead_letters): (Vec<_>, Vec<_>) = kept.partition(|order| order.kind() == OrderKind::Paid);
        let mut charges = delivered.clone();
        damage(&mut delivered, &mut charges);
        Audit::of(SENT, &delivered, &dead_letters, &charges)
    }

    #[test]
    fn a_second_charge_does_not_make_up_for_a_missing_one() {
        let audit = audit_of(|_, charges| charges[1] = charges[0]);
        assert_eq!((audit.uncharged, audit.overcharged, audit.is_clean()), (1, 1, false));
    }

    #[test]
    fn a_charge_that_was_overtaken_is_found() {
        let audit = audit_of(|_, charges| charges.rotate_left(1));
        assert_eq!((audit.charged_out_of_order, audit.is_clean()), (1, false));
    }

    #[test]
    fn the_right_output_is_clean() {
        let audit = audit_after(|_| {});
        assert!(audit.is_clean());
        assert_eq!((audit.delivered, audit.filtered, audit.dead_lettered), (1_792, 200, 8));
    }

    #[test]
    fn a_repeat_does_not_make_up_for_a_loss() {
        let audit = audit_after(|delivered| delivered[1] = delivered[0]);
        assert_eq!((audit.lost, audit.repeated, audit.is_clean()), (1, 1, false));
    }

    #[test]
    fn disorder_within_a_customer_is_found() {
        let audit = audit_after(|delivered| delivered.rotate_left(1));
        assert_eq!((audit.out_of_order, audit.is_clean()), (1, false));
    }

    #[test]
    fn a_delivered_cancellation_is_found() {
        let audit = audit_after(|delivered| delivered.insert(0, DemoOrder(3)));
        assert_eq!((audit.misplaced, audit.is_clean()), (1, false));
    }
}
