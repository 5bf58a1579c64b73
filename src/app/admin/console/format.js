// Figures, times and records as text.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];

/** @param {number | null | undefined} number */
export function count(number) {
  return number == null ? UNKNOWN : whole.format(number);
}

/** @param {number | null | undefined} number */
export function roughly(number) {
  return number == null ? UNKNOWN : short.format(Math.round(number * 10) / 10);
}

/** @param {number | null | undefined} perSecond */
export function rate(perSecond) {
  return perSecond == null ? UNKNOWN : `${roughly(perSecond)}/s`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return UNKNOWN;
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? ["ms", 1];
  const amount = Math.max(ms, 0) / size;
  return `${amount < 10 ? Math.round(amount * 10) / 10 : count(Math.round(amount))} ${unit}`;
}

/** @param {number} ms Since the epoch. */
export function ago(ms) {
  const age = Date.now() - ms;
  return age < 1000 ? "just now" : `${duration(Math.round(age / 1000) * 1000)} ago`;
}

/** @param {number | null | undefined} ms Since the epoch. A record may hold any number here. */
export function moment(ms) {
  if (ms == null) return UNKNOWN;
  return Number.isNaN(new Date(ms).getTime()) ? String(ms) : clock.format(ms);
}

/**
 * Spells out the characters with which a record could hide text or reorder a line.
 * @param {string} text
 */
export function printable(text) {
  const spelt = (/** @type {string} */ character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spelt);
}

const MAX_INDENT = 20;

/**
 * Indents JSON text without parsing it, which would round large integers and reorder keys.
 * @param {string} json
 */
export function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token.trim();
  });
}

/**
 * A JSON string's own text, and any other JSON as it is.
 * @param {string} json
 * @returns {string}
 */
export function unquoted(json) {
  return json.startsWith('"') ? JSON.parse(json) : json;
}
