//! A compiled net as a drawing.

use std::collections::HashMap;

use super::{Arrow, Drawing, Kind, Line};
use crate::net::Net;

impl Drawing {
    /// The net's operators and parts, and those of its inputs that are in `shown_inputs`. An
    /// operator is labelled with its first output, and one that holds subnets is one line.
    pub fn of_net<'a>(net: &'a Net, shown_inputs: impl IntoIterator<Item = &'a str>) -> Self {
        let mut writers: HashMap<&str, usize> = HashMap::new();
        let mut nodes = Vec::new();
        for name in shown_inputs {
            writers.insert(name, nodes.len());
            nodes.push(Line::new(Kind::Input, name, ""));
        }

        let first = nodes.len();
        let mut arrows = Vec::new();
        let mut previous = None;
        for (index, info) in net.nodes().iter().enumerate() {
            let to = first + index;
            let output = info.outputs.first().map_or("", String::as_str);
            nodes.push(Line::new(Kind::Operation, &info.op_type, output));
            // One operator can be several nodes, of which the first reads and the last writes.
            let sources = match previous.replace(info) == Some(info) {
                true => vec![to - 1],
                false => {
                    info.inputs.iter().filter_map(|name| writers.get(&**name).copied()).collect()
                }
            };
            arrows.extend(sources.into_iter().map(|from| Arrow { from, to, is_dashed: false }));
            let parents = net.graph().parents(index).iter();
            arrows.extend(parents.map(|parent| Arrow {
                from: first + parent,
                to,
                is_dashed: true,
            }));
            writers.extend(info.outputs.iter().map(|name| (&**name, to)));
        }
        for (part, members) in net.parts().into_iter().enumerate() {
            members.into_iter().for_each(|member| nodes[first + member].kind = Kind::Part(part));
        }
        Self::of_nodes(nodes, arrows)
    }
}
