//! The `kafka` section.

use std::collections::BTreeMap;

use super::keys;
use crate::kafka::{Connection, settings};
use crate::plan::read::{Node, YamlReader};

pub fn read(reader: &mut YamlReader<'_>, node: Option<&Node>) -> Connection {
    let kafka = reader.optional_section(node, &keys::KAFKA);
    let brokers = kafka.get("brokers").map_or_else(|| "localhost:9092".to_owned(), |node| brokers(reader, node));
    let [common, consumer, producer] =
        ["properties", "consumer", "producer"].map(|key| kafka.get(key).map(|node| properties(reader, node)));
    Connection {
        brokers,
        common: common.unwrap_or_default(),
        consumer: consumer.unwrap_or_default(),
        producer: producer.unwrap_or_default(),
    }
}

fn brokers(reader: &mut YamlReader<'_>, node: &Node) -> String {
    let lists = reader.one_or_more(node).iter().filter_map(|node| {
        reader.parsed(node, "a broker's address", "write host:port, with commas between several", |list| {
            let addresses: Vec<_> = list.split(',').map(str::trim).collect();
            let is_address = |address: &&str| {
                let place = address.split_once("://").map_or(*address, |(_, place)| place);
                let port =
                    place.rsplit_once(':').filter(|_| !place.ends_with(']')).map(|(_, port)| port.parse::<u16>());
                !place.is_empty() && !place.contains(['@', ' ', '/', '$', '\0']) && port.is_none_or(|port| port.is_ok())
            };
            addresses.iter().all(is_address).then(|| addresses.join(","))
        })
    });
    lists.collect::<Vec<_>>().join(",")
}

fn properties(reader: &mut YamlReader<'_>, node: &Node) -> BTreeMap<String, String> {
    let mut properties = BTreeMap::new();
    for (key, value) in reader.mapping(node, "setting") {
        if key.key().contains(['=', ' ']) {
            reader.note(key, "this is not a setting's name", "write `name: value`, not `name=value`");
            continue;
        }
        let name = settings::canonical_name(key.key());
        let Some(mut text) = reader.text(value) else { continue };
        if settings::is_path(&name, &text) {
            text = reader.folder.join(text).display().to_string();
        }
        if let Err(refusal) = settings::check(&name, &text) {
            reader.note(key, refusal.message, refusal.fix);
        } else if properties.insert(name.clone(), text).is_some() {
            reader.note(key, format!("`{name}` is given twice, under two spellings"), "keep one");
        }
    }
    properties
}
