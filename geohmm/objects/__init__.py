"""Fields and parcels as wholes: their boundaries, their classes and their curves."""
