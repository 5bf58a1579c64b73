//! What a record is to a join, as its repartition header says.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Extent, StepRunner};
use crate::base::value::Value;
use crate::plan::{Fault, JoinRole, JoinSide};
use crate::stored::repartition::{Carried, LATE_PARTNER, UnreadableHeader};
use crate::task::failure::{Blocked, Stop};
use crate::task::input_record::PackedInput;

impl<'a> StepRunner<'a, '_> {
    pub(super) fn role_in_join(&mut self) -> Result<JoinRole<'a>, Fault> {
        let (other_time, partner) = self.carried.as_ref().map_or((None, None), |it| (it.other_time, it.partner));
        let partner = match (partner, &self.stage.source.repartition) {
            (None, _) | (_, None) => return Ok(JoinRole::Arriving(other_time)),
            (Some(LATE_PARTNER), _) if self.attempt.input.timer.is_some() => return Ok(JoinRole::Late),
            (Some(LATE_PARTNER), _) => return Ok(JoinRole::Arriving(other_time)),
            (Some([]), _) => return Ok(JoinRole::Alone(other_time.map_or(JoinSide::Own, |_| JoinSide::Other))),
            (Some(bytes), Some(source)) => (PackedInput::unpack(bytes, self.context.arena), source),
        };
        let (record, source) = (partner.0.ok_or(UnreadableHeader::Damaged)?, partner.1);
        let (headers, carried) = Carried::split(record.headers)?;
        let carried = carried.unwrap_or_default();
        // Each pair is an event of its own, with its own idempotency keys. A partner that is sent again is the same one.
        let seed = xxh3_64_with_seed(carried.topic.as_bytes(), carried.partition as u64);
        let hash = match carried.event_id {
            [] => xxh3_64_with_seed(&carried.offset.to_be_bytes(), seed),
            id => xxh3_64_with_seed(id, 0),
        };
        self.path.extend(hash.to_be_bytes());

        let codec = &source.codecs_of(&carried).value;
        let value =
            record.value.map(|bytes| self.take_up_part(carried.value, bytes, headers, codec, Extent::All)).transpose();
        match value {
            Ok(value) => Ok(JoinRole::Paired(value.map_or(Value::Null, |value| value.value()))),
            Err(Stop::Blocked(Blocked::Need(need))) => Err(Fault::Need(need)),
            Err(Stop::Blocked(other)) => unreachable!("decoding waits only for a schema: {other:?}"),
            Err(Stop::Failed(failure)) => Err(Fault::Invalid(format!("its partner: {}", failure.message()))),
        }
    }
}
