//! A profile as TOML.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use nearpage_numa::format_list;

use crate::Profile;
use crate::shape::Shape;
use crate::size::size;

const CPUS_PER_LINE: usize = 16;

impl Display for Profile {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (key, text) in [
            ("name", &self.name),
            ("description", &self.description),
            ("origin", &self.origin.to_string()),
            ("source", &self.source),
        ] {
            if !text.is_empty() {
                writeln!(out, "{key} = {}", quote(text))?;
            }
        }
        self.write_allowed(out)?;
        match &self.shape {
            Some(shape) => write_shape(out, shape)?,
            None => {
                self.write_sockets(out)?;
                self.write_nodes(out)?;
            }
        }
        for drive in &self.drives {
            writeln!(out, "\n[[drive]]\naddress = {}", quote(&drive.address))?;
            if let Some(node) = drive.node {
                writeln!(out, "node = {node}")?;
            }
        }
        if !self.settings().is_empty() {
            writeln!(out, "\n[settings]")?;
        }
        for setting in self.settings() {
            match setting.value.parse::<u64>() {
                Ok(number) => writeln!(out, "{} = {number}", setting.name)?,
                Err(_) => writeln!(out, "{} = {}", setting.name, quote(&setting.value))?,
            }
        }
        Ok(())
    }
}

impl Profile {
    fn write_allowed(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (cpus, nodes) = (self.topology.cpus(), self.topology.nodes());
        if cpus.iter().any(|cpu| !cpu.allowed) {
            let ids = cpus.iter().filter(|cpu| cpu.allowed).map(|cpu| cpu.id.0);
            writeln!(out, "allowed_cpus = \"{}\"", format_list(ids))?;
        }
        if nodes
            .iter()
            .any(|node| !node.allowed && node.memory_bytes > 0)
        {
            let ids = nodes
                .iter()
                .filter(|node| node.allowed)
                .map(|node| node.id.0);
            writeln!(out, "allowed_nodes = \"{}\"", format_list(ids))?;
        }
        Ok(())
    }

    fn write_sockets(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut sockets: BTreeMap<u32, BTreeMap<u32, Vec<u32>>> = BTreeMap::new();
        for cpu in self.topology.cpus() {
            let cores = sockets.entry(cpu.socket).or_default();
            cores.entry(cpu.core).or_default().push(cpu.id.0);
        }
        for (id, cores) in sockets {
            let per_line = (CPUS_PER_LINE / cores.values().map(Vec::len).max().unwrap_or(1)).max(1);
            let cores: Vec<String> = cores.values().map(|cpus| format!("{cpus:?}")).collect();
            let lines: Vec<String> = cores.chunks(per_line).map(|line| line.join(", ")).collect();
            writeln!(out, "\n[[socket]]\nid = {id}")?;
            match &lines[..] {
                [line] => writeln!(out, "cores = [{line}]")?,
                _ => writeln!(out, "cores = [\n    {},\n]", lines.join(",\n    "))?,
            }
        }
        Ok(())
    }

    fn write_nodes(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (nodes, has_distances) = (self.topology.nodes(), self.has_distances());
        for node in nodes {
            writeln!(out, "\n[[node]]\nid = {}", node.id)?;
            writeln!(
                out,
                "cpus = \"{}\"",
                format_list(node.cpus.iter().map(|cpu| cpu.0))
            )?;
            writeln!(out, "memory = \"{}\"", size(node.memory_bytes))?;
            if has_distances {
                let row = nodes
                    .iter()
                    .map(|to| self.topology.distance(node.id, to.id));
                writeln!(out, "distances = {:?}", Vec::from_iter(row))?;
            }
        }
        Ok(())
    }
}

fn write_shape(out: &mut Formatter<'_>, shape: &Shape) -> fmt::Result {
    writeln!(out, "\n[shape]\nsockets = {}", shape.sockets)?;
    writeln!(out, "nodes_per_socket = {}", shape.nodes_per_socket)?;
    writeln!(out, "cores_per_node = {}", shape.cores_per_node)?;
    writeln!(out, "threads_per_core = {}", shape.threads_per_core)?;
    writeln!(out, "memory_per_node = \"{}\"", size(shape.node_bytes))
}

/// On one line, and with no character that could drive a terminal. TOML's own writer leaves line
/// feeds and the upper control characters as they are.
fn quote(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_control() => format!("\\u{:04X}", u32::from(character)),
        _ => character.to_string(),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
