"""A stand-in for the few names of HySDS that the engine touches. It shares no code with HySDS."""
