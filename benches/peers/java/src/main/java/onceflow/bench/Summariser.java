package onceflow.bench;

import java.io.IOException;

/** Reads orders and writes their summaries, in one format and on one thread. */
interface Summariser {
  /** Returns null unless the order is paid, and throws if it cannot be read. */
  byte[] summarise(byte[] order) throws IOException;
}
