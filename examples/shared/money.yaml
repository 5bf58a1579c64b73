# Definitions for any topology that has `include: shared/money.yaml`.
define:
  totalCents: value.quantity * value.unitCents
  isLarge: totalCents >= 100000
  priced:
    - require: value.quantity > 0
    - set: {totalCents: totalCents}
