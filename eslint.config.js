import js from "@eslint/js";
import globals from "globals";

/** What the tests define in their pages. */
const IN_TEST_PAGES = Object.fromEntries(
  ["connect", "next", "url", "join", "sample", "plain", "failure"].map((name) => [name, "readonly"]),
);

export default [
  { ignores: ["**/target/", "**/.venv/", "benches/", "crates/hecsync-py/", "crates/hecsync-web/js/wasm/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      // The world's text is a stranger's, and must never be parsed as markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
  { files: ["tests/**"], languageOptions: { globals: { ...globals.node, ...IN_TEST_PAGES } } },
];
