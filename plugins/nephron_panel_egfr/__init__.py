"""GFR from a panel of markers, robust to misleading ones, after Fino et al. 2024."""
