"""The colours of the window and the plots."""

INK, MUTED, RULE = "#1c2733", "#5d6b7a", "#d9dfe6"
PAPER, GROUND = "#ffffff", "#f1f4f7"
ACCENT, ACCENT_TINT = "#1769c2", "#e4effb"
DANGER, DANGER_TINT = "#c62828", "#fdecec"
CAUTION, CAUTION_TINT = "#8a5a00", "#fff4d6"
GOOD = "#1e7d45"
