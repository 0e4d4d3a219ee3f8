import js from "@eslint/js";

export default [
  { ignores: ["target"] },
  js.configs.recommended,
  /* The type checker knows which names exist. The page puts its script on one line. */
  { rules: { "no-undef": "off", semi: "error", eqeqeq: "error" } },
];
