"""Jobs that run by the clock: their times, their store, and the model's tool. `pi-agent serve` runs them."""
