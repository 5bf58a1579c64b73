package onceflow.bench;

import java.util.List;
import java.util.Locale;

/** The fields of an order that the workload reads. Setters are what Blackbird speeds up. */
public final class Order {
  private String eventId;
  private String orderId;
  private String status;
  private Customer customer;
  private List<Item> items;

  public void setEventId(String eventId) {
    this.eventId = eventId;
  }

  public void setOrderId(String orderId) {
    this.orderId = orderId;
  }

  public void setStatus(String status) {
    this.status = status;
  }

  public void setCustomer(Customer customer) {
    this.customer = customer;
  }

  public void setItems(List<Item> items) {
    this.items = items;
  }

  String eventId() {
    return eventId;
  }

  boolean isPaid() {
    return "PAID".equals(status);
  }

  Summary summary() {
    long totalCents = totalCents(items);
    String country = customer.country.toUpperCase(Locale.ROOT);
    boolean priority = "gold".equals(customer.tier);
    return new Summary(eventId, orderId, customer.id, country, items.size(), totalCents, priority);
  }

  static long totalCents(List<Item> items) {
    long total = 0;
    for (Item item : items) {
      total += item.qty * item.priceCents;
    }
    return total;
  }

  /** Who placed the order. */
  public static final class Customer {
    private long id;
    private String country;
    private String tier;

    public void setId(long id) {
      this.id = id;
    }

    public void setCountry(String country) {
      this.country = country;
    }

    public void setTier(String tier) {
      this.tier = tier;
    }
  }

  /** One line of the order. */
  public static final class Item {
    private long qty;
    private long priceCents;

    public void setQty(long qty) {
      this.qty = qty;
    }

    public void setPriceCents(long priceCents) {
      this.priceCents = priceCents;
    }
  }

  /** The output for a paid order. */
  public record Summary(
      String eventId,
      String orderId,
      long customerId,
      String country,
      int lines,
      long totalCents,
      boolean priority) {}
}
