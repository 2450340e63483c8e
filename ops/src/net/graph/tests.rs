use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::net::Device;

const WAYS: [Partition; 5] =
    [Partition::ByCost, Partition::Chains, Partition::Groups, Partition::Singles, Partition::Whole];

/// Reads `0>1*>2 3~`: `>` is an edge, `*` marks an asynchronous operator and `~` a light one.
fn parse(text: &str) -> (Graph, Vec<Node>) {
    let mut nodes = Vec::new();
    let mut edges = Vec::new();
    for path in text.split(' ') {
        let mut previous = None;
        for word in path.split('>') {
            let index: usize = word.trim_end_matches(['*', '~']).parse().unwrap();
            nodes.resize(nodes.len().max(index + 1), Node::default());
            if word.ends_with('*') {
                nodes[index].timing = Timing::Queued;
            } else if word.ends_with('~') {
                nodes[index].cost = Some(Duration::from_micros(1));
            }
            edges.extend(previous.replace(index).map(|previous| (previous, index)));
        }
    }
    (Graph::from_edges(nodes.len(), edges), nodes)
}

fn show(mut parts: Vec<Vec<usize>>) -> String {
    parts.sort();
    parts.iter().map(|part| format!("{part:?}").replace(',', "")).collect::<Vec<_>>().join(" ")
}

#[test]
fn partitions_match_the_table() {
    use Partition::*;
    let table = [
        (Chains, "0>1", "[0 1]"),
        (Chains, "0>1 0>2", "[0] [1] [2]"),
        (Chains, "0>2 1>2 2>3", "[0] [1] [2 3]"),
        (Chains, "0>1>2 3>4>5", "[0 1 2] [3 4 5]"),
        (Chains, "0>1*>2*>3", "[0 1 2] [3]"),
        (Groups, "0>1 0>2 1>3 2>3", "[0 1 2 3]"),
        (Groups, "0*>2* 1*", "[0] [1] [2]"),
        (Groups, "0>1 0>2* 1>3 2*>3", "[0 1] [2] [3]"),
        (Groups, "0>2* 1>2* 2*>3", "[0 1] [2] [3]"),
        (Groups, "0*>1* 1*>2 0*>4 3>4 4>5 3>6 3>8* 7*>8*", "[0] [1] [3 6] [4 2 5] [7] [8]"),
        (Singles, "0>1>2", "[0] [1] [2]"),
        (Whole, "0>2 1 3", "[0 1 2 3]"),
        (ByCost, "0>1>2", "[0] [1] [2]"),
        (ByCost, "0>1~>2>3~", "[0 1] [2 3]"),
        (ByCost, "0~>1~>3~ 0>2~>3", "[0 1 2 3]"),
        (ByCost, "0>1~ 0>2~ 3~>4 3>5", "[0] [1 2] [3] [4] [5]"),
    ];
    for (way, text, expected) in table {
        let (graph, nodes) = parse(text);
        assert_eq!(show(graph.partition(way, &nodes)), expected, "{way:?} of {text}");
    }
}

#[test]
fn chains_end_where_the_device_changes() {
    let (graph, mut nodes) = parse("0>1*>2*>3*");
    for (node, gpu) in nodes[1..].iter_mut().zip([0, 0, 1]) {
        node.device = Device::Cuda(gpu);
    }
    assert_eq!(show(graph.partition(Partition::Chains, &nodes)), "[0] [1 2] [3]");
}

#[test]
fn hazards_give_edges() {
    let accesses: [(&[usize], &[usize]); 5] =
        [(&[], &[0]), (&[0, 0], &[1]), (&[0], &[2]), (&[0], &[0]), (&[], &[1])];
    let graph =
        Graph::from_accesses(accesses.map(|(reads, writes)| (reads.to_vec(), writes.to_vec())));
    assert_eq!(graph.edges().collect::<Vec<_>>(), [(0, 1), (0, 2), (1, 3), (1, 4), (2, 3)]);
    assert_eq!(graph.longest_path().len(), 3);
}

fn random_edges(rng: &mut Rng, len: usize) -> Vec<(usize, usize)> {
    let reach = rng.usize(1..=len);
    let edge = |to: usize| (to.saturating_sub(rng.usize(..=reach)), to);
    (0..len).flat_map(|to| [to; 3]).map(edge).filter(|(from, to)| from != to).collect()
}

/// `[to][from]` tells whether a path leads there. `edges` are sorted by their end.
fn reachability(len: usize, edges: &[(usize, usize)]) -> Vec<Vec<bool>> {
    let mut reached = vec![vec![false; len]; len];
    for &(from, to) in edges {
        reached[to] = (0..len).map(|n| n == from || reached[from][n] || reached[to][n]).collect();
    }
    reached
}

#[test]
fn pruning_keeps_reachability_and_no_implied_edge() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        let len = rng.usize(1..400);
        let edges = random_edges(&mut rng, len);
        let graph = Graph::from_edges(len, edges.clone());
        let mut kept: Vec<_> = graph.edges().collect();
        kept.sort_by_key(|&(_, to)| to);
        let reached = reachability(len, &kept);
        assert_eq!(reached, reachability(len, &edges));
        for (from, to) in kept {
            assert!(!graph.parents(to).iter().any(|&other| reached[other][from]));
        }
    }
}

fn assert_partitions_respect_edges(graph: &Graph, rng: &mut Rng) {
    let node = |_| Node {
        cost: Some(Duration::from_nanos(1 << rng.u32(4..16))),
        timing: if rng.u8(..20) == 0 { Timing::Nested } else { Timing::Synchronous },
        ..Node::default()
    };
    let nodes: Vec<_> = (0..graph.len()).map(node).collect();
    for way in WAYS {
        let parts = graph.partition(way, &nodes);
        let is_nested = |&node: &usize| nodes[node].timing == Timing::Nested;
        assert!(parts.iter().all(|part| part.len() == 1 || !part.iter().any(is_nested)));
        let order = parts.concat();
        assert_eq!(order.len(), graph.len());
        let mut ran = vec![false; graph.len()];
        for node in order {
            assert!(!ran[node] && graph.parents(node).iter().all(|&parent| ran[parent]), "{way:?}");
            ran[node] = true;
        }
    }
}

#[test]
fn every_partition_runs_each_operator_once_after_its_parents() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..300 {
        let len = rng.usize(1..120);
        let mut edges = random_edges(&mut rng, len);
        edges.retain(|_| rng.bool());
        assert_partitions_respect_edges(&Graph::from_edges(len, edges), &mut rng);
    }
}

#[test]
fn a_deep_graph_needs_no_stack() {
    // Shaped like a training net: the second half reads the first half's blobs in reverse.
    const LEN: usize = 100_000;
    let check = || {
        let graph = Graph::from_accesses((0..LEN).map(|op| ([op, op.min(LEN - op)], [op + 1])));
        assert_eq!(graph.longest_path().len(), LEN);
        assert_partitions_respect_edges(&graph, &mut Rng::with_seed(3));
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(check).unwrap().join().unwrap();
}
