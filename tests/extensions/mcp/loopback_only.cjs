// The conformance suite's servers call listen(0), which would open them to the whole network.
// They read the port at once, and `listen` with a host binds only later. `_listen2` is what it calls then.
require("net").Server.prototype.listen = function (port, onListening) {
  if (onListening) this.once("listening", onListening);
  this._listen2("127.0.0.1", port, 4);
  return this;
};
