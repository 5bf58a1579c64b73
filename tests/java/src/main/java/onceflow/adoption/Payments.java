package onceflow.adoption;

/** The work that every consumer does, and fails at. */
final class Payments {
  private Payments() {}

  static void charge(int cents) {
    if (cents % 3 == 0) {
      throw new IllegalStateException("the card was declined");
    }
  }
}
