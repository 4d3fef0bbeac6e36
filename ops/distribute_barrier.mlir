// Returns once all ranks have called it.
func.func @distribute_barrier(%comm: !mc2.comm) {
  mc2.barrier across(%comm)
  return
}
