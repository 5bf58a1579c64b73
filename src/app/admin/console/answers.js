// What the page has asked about dead letters. Each answer costs a scan, so it is kept until it is forgotten.

import { explain, request } from "./api.js";

/**
 * Neither `value` nor `error` is there while it loads.
 * @template T
 * @typedef {{value?: T, error?: string, at?: number}} Answer
 */

export class Answers {
  /** @type {Map<string, Answer<unknown>>} */
  #byPath = new Map();
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /**
   * @template T
   * @param {string} path
   */
  to(path) {
    if (!this.#byPath.has(path)) this.#ask(path);
    return /** @type {Answer<T>} */ (this.#byPath.get(path));
  }

  forget() {
    this.#byPath.clear();
    this.#onChange();
  }

  /** @param {string} path */
  async #ask(path) {
    /** @type {Answer<unknown>} */
    const answer = {};
    this.#byPath.set(path, answer);
    try {
      answer.value = await request(path);
      answer.at = Date.now();
    } catch (error) {
      answer.error = explain(error);
    }
    this.#onChange();
  }
}
