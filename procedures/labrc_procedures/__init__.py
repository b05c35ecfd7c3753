"""The procedures that come with labrc."""
