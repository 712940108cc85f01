"""Where bytes live: folders, the Hub and object stores."""
