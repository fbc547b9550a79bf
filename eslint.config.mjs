import js from "@eslint/js";

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  // tsc finds undefined names, and knows each runtime's globals.
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
  // The page's scripts share one scope.
  {
    files: ["src/admin/page/*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-unused-vars": ["error", { vars: "local" }] },
  },
];
