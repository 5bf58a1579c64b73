// Places a topology's nodes in columns, so that records flow from left to right.

/** @import { Graph, GraphEdge, GraphNode } from "./types.js" */

/** @typedef {{node: GraphNode, x: number, y: number, width: number, height: number}} Box `y` is its middle. */
/** @typedef {{edge: GraphEdge, from: Box, to: Box, isSide: boolean}} Link */

export const PADDING = 12;
/** Of the fixed-width type that names are set in. */
export const CHARACTER_WIDTH = 7.25;

const STAGE = { width: 236, height: 54 };
const TOPIC = { maxCharacters: 28, height: 34 };
const SIDE = { indent: 28, height: 26, gap: 6, clearance: 8 };
const [COLUMN_GAP, ROW_GAP, MARGIN] = [100, 22, 4];

/**
 * A stage's services hang above it, and its repartition topics, tiers and dead letters below, once for each stage
 * that has them.
 * @param {Graph} graph Its edges are in flow order.
 */
export function layOut({ nodes, edges }) {
  const sides = new Map(nodes.filter((node) => isSide(node, edges)).map((node) => [node.id, node]));
  const flow = edges.filter(({ from, to }) => !sides.has(from) && !sides.has(to));
  const onFlow = nodes.filter(({ id }) => !sides.has(id));
  /** @type {Map<string, Box>} */
  const placed = new Map();
  /** @type {Link[]} */
  const links = [];
  let [x, height] = [MARGIN, 0];

  for (const column of inColumns(onFlow, flow)) {
    const size = sizeIn(column);
    const levelOf = (/** @type {GraphNode} */ node) =>
      placed.get(flow.find(({ to }) => to === node.id)?.from ?? "")?.y ?? 0;
    let free = Number.NEGATIVE_INFINITY;
    for (const node of column.sort((one, other) => levelOf(one) - levelOf(other))) {
      const hung = edges.filter(({ from, to }) => from === node.id && sides.has(to));
      const [above, below] = [hung.filter(({ kind }) => kind === "call"), hung.filter(({ kind }) => kind !== "call")];
      const reach = (/** @type {number} */ rows) =>
        size.height / 2 + (rows && SIDE.clearance) + rows * (SIDE.gap + SIDE.height);
      const box = { node, x, y: Math.max(levelOf(node), free + reach(above.length)), ...size };
      for (const edge of hung) {
        const offset = above.includes(edge) ? -reach(above.indexOf(edge) + 1) : reach(below.indexOf(edge) + 1);
        const to = {
          node: sides.get(edge.to) ?? node,
          x: x + SIDE.indent,
          y: box.y + offset - (Math.sign(offset) * SIDE.height) / 2,
          width: size.width - SIDE.indent,
          height: SIDE.height,
        };
        links.push({ edge, from: box, to, isSide: true });
      }
      placed.set(node.id, box);
      free = box.y + reach(below.length) + ROW_GAP;
    }
    x += size.width + COLUMN_GAP;
  }

  const boxes = [...placed.values(), ...links.map(({ to }) => to)];
  const top = Math.min(...boxes.map((box) => box.y - box.height / 2)) - MARGIN;
  for (const box of boxes) {
    box.y -= top;
    height = Math.max(height, box.y + box.height / 2 + MARGIN);
  }
  for (const edge of flow) {
    const [from, to] = [placed.get(edge.from), placed.get(edge.to)];
    if (from && to) links.push({ edge, from, to, isSide: false });
  }
  const width = Math.max(...boxes.map((box) => box.x + box.width)) + MARGIN;
  return { boxes: [...placed.values()], links, width, height };
}

/** @param {GraphNode[]} column All stages, or all topics. */
function sizeIn(column) {
  if (column.some(({ kind }) => kind === "stage")) return STAGE;
  const characters = Math.min(Math.max(...column.map(({ label }) => label.length)), TOPIC.maxCharacters);
  return { width: Math.ceil(characters * CHARACTER_WIDTH) + 2 * PADDING, height: TOPIC.height };
}

/**
 * Dead letters that a stage reads, or writes as its output, are part of the flow.
 * @param {GraphNode} node
 * @param {GraphEdge[]} edges
 */
function isSide({ id, kind }, edges) {
  if (kind !== "deadLetters") return kind !== "stage" && kind !== "topic";
  return edges.every((edge) => edge.from !== id && (edge.to !== id || edge.kind === "deadLetter"));
}

/**
 * @param {GraphNode[]} nodes
 * @param {GraphEdge[]} flow
 */
function inColumns(nodes, flow) {
  /** @type {Map<string, number>} */
  const ranks = new Map();
  const rank = (/** @type {string} */ id) => ranks.get(id) ?? 0;
  for (const { from, to } of flow) ranks.set(to, Math.max(rank(to), rank(from) + 1));
  /** @type {GraphNode[][]} */
  const columns = [];
  for (const node of nodes) {
    // A topic that nothing here writes stands right before its first reader.
    const readers = flow.filter(({ from }) => from === node.id).map(({ to }) => rank(to));
    const column = ranks.get(node.id) ?? Math.min(...readers) - 1;
    columns[column] = [...(columns[column] ?? []), node];
  }
  return columns.filter(Boolean);
}
