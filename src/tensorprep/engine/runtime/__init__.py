"""The resources of one run: its settings, memory budget, threads, notes and temporary storage."""
