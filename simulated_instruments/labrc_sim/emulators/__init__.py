"""Stand-ins for instruments behind their wire or vendor library, with a device model behind them."""
