"""What only a real or emulated bench needs: ownership, the guardian, emulation and the bench check."""
