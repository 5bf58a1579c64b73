//! The lowest watermark among any number of waiting records, in bounded memory.

use std::collections::BTreeMap;

const MAX_SPANS: usize = 4096;

/// Past [`MAX_SPANS`] different watermarks, neighbours are counted together under the lowest. A timer then fires a
/// little later than it could, and never sooner.
#[derive(Default)]
pub struct WatermarkHistogram {
    /// It leads from a span's first watermark to its last one and the number of its records.
    spans: BTreeMap<i64, (i64, usize)>,
    records: usize,
}

impl WatermarkHistogram {
    #[inline]
    pub fn lowest(&self) -> Option<i64> {
        self.spans.first_key_value().map(|(first, _)| *first)
    }

    pub fn add(&mut self, watermark: i64) {
        self.records += 1;
        match self.spans.range_mut(..=watermark).next_back() {
            Some((_, (last, records))) if watermark <= *last => *records += 1,
            _ => _ = self.spans.insert(watermark, (watermark, 1)),
        }
        if self.spans.len() > MAX_SPANS {
            self.merge();
        }
    }

    pub fn remove(&mut self, watermark: i64) {
        let Some((&first, (_, records))) = self.spans.range_mut(..=watermark).next_back() else { return };
        (*records, self.records) = (*records - 1, self.records - 1);
        if *records == 0 {
            self.spans.remove(&first);
        }
    }

    /// Leaves about half as many spans, since no two neighbours then fit into one.
    fn merge(&mut self) {
        let (most, mut merged) = (4 * self.records.div_ceil(MAX_SPANS), Vec::<(i64, (i64, usize))>::new());
        for (first, (last, records)) in std::mem::take(&mut self.spans) {
            // The first span holds the watermark, and must get to its end.
            match merged.iter_mut().skip(1).next_back() {
                Some((_, before)) if before.1 + records <= most => *before = (last, before.1 + records),
                _ => merged.push((first, (last, records))),
            }
        }
        self.spans = merged.into_iter().collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_records_take_few_spans_and_hold_the_watermark_back_only_a_little() {
        const WAITING: i64 = 200_000;
        let mut histogram = WatermarkHistogram::default();
        for turn in 0..WAITING * 5 / 2 {
            if turn < WAITING * 3 / 2 {
                histogram.add(turn);
            }
            if turn >= WAITING {
                let oldest = turn - WAITING;
                assert!((oldest - WAITING / 1000..=oldest).contains(&histogram.lowest().unwrap()), "turn {turn}");
                histogram.remove(oldest);
            }
            assert!(histogram.spans.len() <= MAX_SPANS);
        }
        assert_eq!(histogram.lowest(), None);
    }
}
