// Calls one of `commands` for each line of standard input, and exits at its end.
const readline = require("readline");

module.exports = async (commands) => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    let answer;
    try {
      answer = { result: await commands[name](...args) };
    } catch (error) {
      answer = { error: error.stack };
    }
    console.log("\nANSWER " + JSON.stringify(answer));
  }
  process.exit();
};
