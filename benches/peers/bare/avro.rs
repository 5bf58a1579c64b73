//! Summaries through `apache_avro::Value`, with the reader and the writer built once.
//!
//! It skips the library's two slow options: resolving to a reader's schema, and validating what it writes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result, bail};
use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use schema_registry_converter::async_impl::schema_registry::{SrSettings, get_schema_by_id, get_schema_by_subject};
use schema_registry_converter::schema_registry_common::SubjectNameStrategy;
use tokio::runtime::{Builder, Runtime};

use super::Summarise;

pub struct Avro {
    registry: SrSettings,
    runtime: Runtime,
    readers: BTreeMap<u32, GenericDatumReader<'static>>,
    writer: GenericDatumWriter<'static>,
    summary_id: u32,
    /// Filled in anew for each order, which spares allocating the fields' names.
    summary: Value,
}

impl Avro {
    /// Writes with the latest schema of `target`.
    pub fn connect(url: String, target: &str) -> Result<Avro> {
        let registry = SrSettings::new_builder(url).no_proxy().build()?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let subject = SubjectNameStrategy::TopicNameStrategy(target.to_owned(), false);
        let latest = runtime.block_on(get_schema_by_subject(&registry, &subject))?;
        let schema = parse_for_good(&latest.schema)?;
        let Schema::Record(record) = schema else { bail!("a summary is a record") };
        let summary = Value::Record(record.fields.iter().map(|field| (field.name.clone(), Value::Null)).collect());
        let writer = GenericDatumWriter::builder(schema).validate(false).build()?;
        Ok(Avro { registry, runtime, readers: BTreeMap::new(), writer, summary_id: latest.id, summary })
    }

    fn read(&mut self, value: &[u8]) -> Result<Value> {
        let Some((&[0, id @ ..], mut datum)) = value.split_first_chunk::<5>() else { bail!("no schema id") };
        let reader = match self.readers.entry(u32::from_be_bytes(id)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let fetched = self.runtime.block_on(get_schema_by_id(*new.key(), &self.registry))?;
                new.insert(GenericDatumReader::builder(parse_for_good(&fetched.schema)?).build()?)
            }
        };
        Ok(reader.read_value(&mut datum)?)
    }
}

impl Summarise for Avro {
    fn summarise<'a>(&mut self, order: &[u8], buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        let mut order = self.read(order)?;
        if !matches!(field(&mut order, "status")?, Value::Enum(_, status) if status == "PAID") {
            return Ok(None);
        }
        let Value::Array(items) = field(&mut order, "items")? else { bail!("the items are no array") };
        let lines = Value::Int(items.len() as i32);
        let total_cents = Value::Long(items.iter_mut().map(cost).sum::<Result<_>>()?);
        let (event_id, order_id) = (take(&mut order, "eventId")?, take(&mut order, "orderId")?);
        let customer = field(&mut order, "customer")?;
        let Value::String(mut country) = take(customer, "country")? else { bail!("the country is no string") };
        country.make_ascii_uppercase();
        let priority = matches!(field(customer, "tier")?, Value::String(tier) if tier == "gold");
        let values =
            [event_id, order_id, take(customer, "id")?, Value::String(country), lines, total_cents, priority.into()];
        for ((_, slot), value) in fields(&mut self.summary)?.iter_mut().zip(values) {
            *slot = value;
        }

        buffer.clear();
        buffer.push(0);
        buffer.extend(self.summary_id.to_be_bytes());
        self.writer.write_value_ref(buffer, &self.summary)?;
        Ok(Some(buffer))
    }
}

fn cost(item: &mut Value) -> Result<i64> {
    match (take(item, "qty")?, take(item, "priceCents")?) {
        (Value::Int(qty), Value::Long(price_cents)) => Ok(i64::from(qty) * price_cents),
        _ => bail!("an item has no cost"),
    }
}

fn fields(record: &mut Value) -> Result<&mut [(String, Value)]> {
    let Value::Record(fields) = record else { bail!("not a record") };
    Ok(fields)
}

fn field<'a>(record: &'a mut Value, name: &'static str) -> Result<&'a mut Value> {
    fields(record)?.iter_mut().find(|(candidate, _)| candidate == name).map(|(_, value)| value).context(name)
}

fn take(record: &mut Value, name: &'static str) -> Result<Value> {
    Ok(std::mem::replace(field(record, name)?, Value::Null))
}

/// Readers and writers borrow their schema.
fn parse_for_good(text: &str) -> Result<&'static Schema> {
    Ok(Box::leak(Box::new(Schema::parse_str(text)?)))
}
