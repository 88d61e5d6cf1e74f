// For `node -r`: servers that name only a port would listen on every interface.
const net = require("net");

net.Server.prototype.listen = function (port, ...rest) {
  for (const callback of rest.filter((one) => typeof one === "function")) {
    this.once("listening", callback);
  }
  // `listen(port, host)` would look the host up first, and callers read the address at once.
  this._listen2("127.0.0.1", Number(port), 4, 511);
  return this;
};
