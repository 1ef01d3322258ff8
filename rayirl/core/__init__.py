"""The interface between the service and the algorithms: trials, params, models, the catalogue."""
