//! Schema text, in either form that registries hold, to checked descriptors.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::nesting::{self, MAX_LEVELS};
use crate::format::schema::{SchemaError, SchemaReference, SchemaResult, check_size};

/// A registry gives the root file no name. This one is unlikely to be an import's.
const ROOT: &str = "(schema)";

pub struct CompiledFile {
    pub file: FileDescriptor,
    /// The file's own messages, sorted by their indexes.
    pub messages: Vec<(Vec<i32>, MessageDescriptor)>,
}

pub fn compile(text: &str, references: &[SchemaReference]) -> SchemaResult<CompiledFile> {
    check_size(text, references)?;
    let root = read(ROOT, text).map_err(describe)?;
    let texts = references.iter().map(|reference| (reference.name.clone(), reference.text.clone())).collect();
    let mut compiler = Compiler::with_file_resolver(ProtoFiles { root: root.clone(), texts });
    compiler.open_file(ROOT).map_err(describe)?;
    let file = compiler.descriptor_pool().get_file_by_name(ROOT).expect("the file was just compiled");
    let mut messages = Vec::new();
    let written = &root.file_descriptor_proto().message_type;
    list_messages(file.messages().collect(), written, root.source().is_some(), &[], &mut messages);
    Ok(CompiledFile { file, messages })
}

pub fn imports(text: &str) -> SchemaResult<Vec<String>> {
    check_size(text, &[])?;
    let mut imports = FileDescriptorProto::from(read(ROOT, text).map_err(describe)?).dependency;
    imports.retain(|name| GoogleFileResolver::new().open_file(name).is_err());
    Ok(imports)
}

/// Indexes count the messages that the registered form shows. A descriptor shows the entry type
/// that each `map<…>` field implies, and source does not.
fn list_messages(
    checked: Vec<MessageDescriptor>,
    written: &[DescriptorProto],
    from_source: bool,
    parent: &[i32],
    found: &mut Vec<(Vec<i32>, MessageDescriptor)>,
) {
    let is_implied = |message: &DescriptorProto| from_source && message.options.as_ref().is_some_and(|o| o.map_entry());
    let shown = checked.into_iter().zip(written).filter(|(_, written)| !is_implied(written));
    for (index, (message, written)) in (0..).zip(shown).filter(|(_, (message, _))| !message.is_map_entry()) {
        let indexes = [parent, &[index]].concat();
        found.push((indexes.clone(), message.clone()));
        list_messages(message.child_messages().collect(), &written.nested_type, from_source, &indexes, found);
    }
}

struct ProtoFiles {
    root: File,
    texts: HashMap<String, String>,
}

impl FileResolver for ProtoFiles {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == ROOT {
            return Ok(self.root.clone());
        }
        let text = || self.texts.get(name).cloned().or_else(|| super::assumed::source(name));
        GoogleFileResolver::new().open_file(name).or_else(|missing| read(name, &text().ok_or(missing)?))
    }
}

fn read(name: &str, text: &str) -> Result<File, protox::Error> {
    // Source that defines anything has a brace or a semicolon, so it is never base64.
    let Some(bytes) = BASE64_STANDARD.decode(text.trim()).ok().filter(|bytes| !bytes.is_empty()) else {
        if nesting::is_too_deep(text) {
            let cause = format!("{name}: a name or an option nests deeper than the limit of {MAX_LEVELS} levels");
            return Err(protox::Error::new(cause));
        }
        return File::from_source(name, text.trim_start_matches('\u{feff}')).map_err(|error| {
            // The parser takes the keyword for a stray word.
            if error.to_string().ends_with("found 'edition'") { unsupported(name) } else { error }
        });
    };
    let mut file = FileDescriptorProto::decode(bytes.as_slice())
        .map_err(|_| protox::Error::new(format!("{name}: it is neither .proto source nor a descriptor in base64")))?;
    // The descriptor pool panics on any other.
    if !matches!(file.syntax.as_deref(), None | Some("proto2" | "proto3")) {
        return Err(unsupported(name));
    }
    file.name = Some(name.to_owned());
    file.source_code_info = None;
    Ok(File::from_file_descriptor_proto(file))
}

fn unsupported(name: &str) -> protox::Error {
    protox::Error::new(format!("{name}: only proto2 and proto3 are supported, and no editions"))
}

fn describe(error: protox::Error) -> SchemaError {
    // Only the `Debug` form has the position, as `file:line:column: cause`.
    let located = error.file().map(|file| (file, format!("{error:?}")));
    let position = located.as_ref().and_then(|(file, text)| {
        let mut parts = text.strip_prefix(file)?.strip_prefix(':')?.split(':');
        Some((parts.next()?.parse::<u32>().ok()?, parts.next()?.parse::<u32>().ok()?))
    });
    let file = error.file().filter(|&file| file != ROOT).map(|file| format!("{file}: ")).unwrap_or_default();
    let position = position.map(|(line, column)| format!("line {line}, column {column}: ")).unwrap_or_default();
    let cause = error.to_string();
    SchemaError(format!("{file}{position}{}", cause.trim_start_matches(&format!("{ROOT}: "))))
}
