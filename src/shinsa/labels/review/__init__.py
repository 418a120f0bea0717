"""Review queues, sheets and label imports."""
