/**
 * How long a collective takes, by the α-β model: a latency for each hop, and the bytes over the links' bandwidth. A
 * cluster has fast links within each node, and one slower network link for each device. Among n ranks:
 *
 *   ring         n − 1 hops, or twice that for an all-reduce. It sends the fewest bytes, but its latency grows with n
 *   tree         an all-reduce in about 2 · log₂ n hops, at a little less bandwidth. NCCL takes whichever is faster
 *   all-to-all   one hop, with each rank on its own links. So it gains nothing from the other ranks of its node
 *
 * Thakur et al. 2005, "Optimization of Collective Communication Operations in MPICH".
 */
import type { CollectiveCall } from "../graph/collective.ts";
import type { Hardware } from "./hardware.ts";
import { trafficOf } from "./traffic.ts";

/** The share of a ring's bandwidth that NCCL expects of its trees. */
const TREE_BANDWIDTH = 0.92;

/** A model's fields that say how many experts a token goes to, and from how many of their groups. */
export interface Router {
  topK?: number;
  expertGroups?: number;
  topGroups?: number;
}

/** The links among some ranks. Latencies are in milliseconds, and rates in bytes a millisecond. */
interface Links {
  nodes: number;
  ranksInNode: number;
  nodeHop: number;
  networkHop: number;
  nodeRate: number;
  networkRate: number;
}

/** `senders` is how many ranks share out the sending of tokens to experts. See usage.ts. */
export function collectiveMs(call: CollectiveCall, hardware: Hardware, router: Router, senders = 1): number {
  const { ranks, bytes } = trafficOf(call);
  const [links, fixedMs] = [linksAmong(ranks, hardware), hardware.latencyMicroseconds / 1000];
  // On the adapter at hand, everything goes through the host or through the one device's memory.
  if (hardware.local) return fixedMs + bytes / links.networkRate;
  // A coalesced collective follows the one before it down the same links, so it adds only its bytes.
  if (call.isCoalesced) return bytes / sharedRate(links);
  switch (call.op) {
    case "allReduce":
      return fixedMs + Math.min(2 * ringMs(bytes / 2, links), treeMs(bytes, links));
    case "allToAll":
      return fixedMs + allToAllMs(bytes, links);
    case "dispatch":
    case "combine":
      return fixedMs + allToAllMs(bytes / senders, links, router);
    default:
      return fixedMs + ringMs(bytes, links); // A send is a ring of two.
  }
}

function linksAmong(ranks: readonly number[], hardware: Hardware): Links {
  const { devicesPerNode, nodeGbPerSecond, networkGbPerSecond, bandwidthShare } = hardware;
  const nodeOf = (rank: number): number => Math.floor(rank / devicesPerNode);
  const firstBeyond = ranks.findIndex((rank) => nodeOf(rank) !== nodeOf(ranks[0]));
  const ranksInNode = firstBeyond < 0 ? ranks.length : firstBeyond;
  return {
    nodes: Math.ceil(ranks.length / ranksInNode),
    ranksInNode,
    nodeHop: hardware.nodeHopMicroseconds / 1000,
    networkHop: hardware.networkHopMicroseconds / 1000,
    nodeRate: 1e6 * nodeGbPerSecond * bandwidthShare,
    networkRate: 1e6 * networkGbPerSecond * bandwidthShare,
  };
}

/** Rings and trees run several channels at once, so that each of the group's ranks in a node lends its network link. */
function sharedRate({ nodes, ranksInNode, nodeRate, networkRate }: Links): number {
  return nodes === 1 ? nodeRate : Math.min(nodeRate, ranksInNode * networkRate);
}

function ringMs(bytes: number, links: Links): number {
  const { nodes, ranksInNode, nodeHop, networkHop } = links;
  return nodes * (ranksInNode - 1) * nodeHop + (nodes - 1) * networkHop + bytes / sharedRate(links);
}

/** A chain within each node and a binary tree between them, up and then down. Each rank sends the whole tensor twice. */
function treeMs(ringBytes: number, links: Links): number {
  const { nodes, ranksInNode, nodeHop, networkHop } = links;
  const bytes = ringBytes / (1 - 1 / (nodes * ranksInNode));
  return (
    2 * ((ranksInNode - 1) * nodeHop + Math.log2(nodes) * networkHop) + bytes / (TREE_BANDWIDTH * sharedRate(links))
  );
}

/**
 * A token crosses the network once for each node that has any of its experts, and is copied within that node, as DeepEP
 * does. Group-limited routing keeps those nodes few. The two kinds of link work side by side.
 */
function allToAllMs(bytes: number, links: Links, { topK = 1, expertGroups = 1, topGroups = 1 }: Router = {}): number {
  const { nodes, ranksInNode, nodeHop, networkHop, nodeRate, networkRate } = links;
  const whole = bytes / (1 - 1 / (nodes * ranksInNode));
  // A token misses a node if none of its experts is there, which is certain if none of its groups is.
  const missed = Math.max((1 - 1 / nodes) ** topK, (1 - topGroups / expertGroups) ** Math.max(1, expertGroups / nodes));
  const networkMs = nodes > 1 ? networkHop + ((whole / topK) * (nodes - 1) * (1 - missed)) / networkRate : 0;
  return Math.max(networkMs, nodeHop + (whole * (1 - 1 / ranksInNode)) / nodeRate);
}

/**
 * An adapter's links under `parallel.transport=shared`. A collective waits for no readback there. It costs each member
 * about two launches, for its copies and its sum, and every byte that it sends is read from memory and written again.
 */
export function withSharedLinks(hardware: Hardware): Hardware {
  const { memoryGbPerSecond, launchMicroseconds, local } = hardware;
  return {
    ...hardware,
    nodeGbPerSecond: memoryGbPerSecond / 2,
    networkGbPerSecond: memoryGbPerSecond / 2,
    latencyMicroseconds: 2 * launchMicroseconds,
    local: local && { ...local, waitMs: 0 },
  };
}
