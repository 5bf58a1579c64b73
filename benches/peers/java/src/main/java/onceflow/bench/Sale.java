package onceflow.bench;

import java.time.Instant;
import java.util.List;

/** The fields of an order that the windows need. */
public class Sale {
  private String occurredAt;
  private List<Order.Item> items;

  public void setOccurredAt(String occurredAt) {
    this.occurredAt = occurredAt;
  }

  public void setItems(List<Order.Item> items) {
    this.items = items;
  }

  long millis() {
    return Instant.parse(occurredAt).toEpochMilli();
  }

  long totalCents() {
    return Order.totalCents(items);
  }

  String street() {
    return null;
  }

  /** The same, with the field that {@code rekey-window} groups by. */
  public static final class Shipped extends Sale {
    private Shipping shipping;

    public void setShipping(Shipping shipping) {
      this.shipping = shipping;
    }

    @Override
    String street() {
      return shipping.street;
    }
  }

  /** Where the order goes. */
  public static final class Shipping {
    private String street;

    public void setStreet(String street) {
      this.street = street;
    }
  }
}
