"""Numbers that a device model shares with its compiled solver. Reading them here loads no compiler."""

ELECTRODES, SITES = 12, 36  # of the dopant network
G_PRISTINE, G_FORMED, G_LEAST, G_MOST = 1e-9, 10e-6, 0.5e-6, 10e-3  # S, of the filamentary cell
