package release

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/corral/corral/internal/testenv/redistest"
)

const (
	modulePath      = "github.com/corral/corral"
	maxGroups       = 10
	maxCommentWidth = 100
)

// Each of these messages says how to fix a breach of one rule.
const (
	productUsesTestCode = "product code must not use test code: move what it needs into the product"
	internalUsesPublic  = "internal/ must not use a public package: move the shared part down into internal/"
	baseUsesHigher      = "internal/base may use only internal/base: move the importer up to the layer that it needs"
	lowerUsesUpper      = "this layer is below internal/l2 and internal/cacheaccess: pass in what it needs from above"

	hiddenStatement    = "the header has a statement that the condition does not test: give it a line of its own"
	multipleAssignment = "multiple assignment of fields, or of three or more values: assign one on each line"
	wideComment        = "the comment is over 100 columns wide, counting a tab as 4: wrap it"
)

// TestImportsFollowTheLayers parses the files itself, so that it covers every build constraint.
// It leaves out test files, which may import anything.
func TestImportsFollowTheLayers(t *testing.T) {
	imports := make(map[string][]string) // The key is the importer's folder.
	isImported := make(map[string]bool)
	for name, source := range readAll(t, ".go") {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		redistest.Must(t, err)
		importer := path.Dir(strings.TrimPrefix(filepath.ToSlash(name), root+"/"))
		for _, spec := range file.Imports {
			importPath := strings.Trim(spec.Path.Value, `"`)
			imports[importer] = append(imports[importer], importPath)
			isImported[importPath] = true
		}
	}

	for importer, importPaths := range imports {
		// A public package may keep a helper for its tests in an internal folder of its own.
		isNested := strings.Contains(importer, "/internal/") && !within(importer, "internal")
		if isNested && !isImported[modulePath+"/"+importer] {
			continue
		}
		slices.Sort(importPaths)
		for _, importPath := range slices.Compact(importPaths) {
			if problem := layerProblem(importer, importPath); problem != "" {
				t.Errorf("%s imports %s: %s", importer, importPath, problem)
			}
		}
	}
}

// layerProblem says why the package in the folder importer may not use importPath, or returns "".
func layerProblem(importer, importPath string) string {
	if !within(importPath, modulePath) {
		return ""
	}
	imported := strings.TrimPrefix(importPath, modulePath+"/")
	testCode := []string{"internal/testenv", "test", "bench", "examples"}
	belowL2 := within(importer, "internal/redisx", "internal/value", "internal/keys")

	switch {
	case !within(importer, testCode...) && within(imported, testCode...):
		return productUsesTestCode
	case within(importer, "internal") && !within(imported, "internal"):
		return internalUsesPublic
	case within(importer, "internal/base") && !within(imported, "internal/base"):
		return baseUsesHigher
	case belowL2 && within(imported, "internal/l2", "internal/cacheaccess"):
		return lowerUsesUpper
	}
	return ""
}

// within reports whether pkg is one of the folders, or is under one.
func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

func TestLayerRulesCatchSamples(t *testing.T) {
	for _, c := range []struct{ importer, imported, want string }{
		{"cache", "internal/l2/store", ""},
		{"cache", "internal/testenv/redistest", productUsesTestCode},
		{"cmd/corral", "bench/internal/db", productUsesTestCode},
		{"internal/l2", "test/sim", productUsesTestCode},
		{"lock", "examples/shop", productUsesTestCode},
		{"examples/shop", "internal/testenv/pgproc", ""},
		{"internal/l2", "codec", internalUsesPublic},
		{"internal/testenv/redistest", "cache", internalUsesPublic},
		{"internal/base/hooks", "internal/base/syncx", ""},
		{"internal/base/hooks", "internal/redisx", baseUsesHigher},
		{"internal/redisx", "internal/l2/store", lowerUsesUpper},
		{"internal/value/clone", "internal/cacheaccess", lowerUsesUpper},
		{"internal/keys", "internal/l2", lowerUsesUpper},
		{"internal/l2", "internal/redisx", ""},
	} {
		got := layerProblem(c.importer, modulePath+"/"+c.imported)
		redistest.Equal(t, c.importer+" imports "+c.imported, got, c.want)
	}
}

func TestInternalHasFewGroups(t *testing.T) {
	entries, err := os.ReadDir(filepath.Join(root, "internal"))
	redistest.Must(t, err)
	groups := slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !e.IsDir() })
	if len(groups) > maxGroups {
		t.Errorf("internal/ has %d folders, and may have %d: move a package into a group, or under its only user",
			len(groups), maxGroups)
	}
}

func TestTheRootHasOnlyTheHeadlineTests(t *testing.T) {
	names, err := filepath.Glob(filepath.Join(root, "*_test.go"))
	redistest.Must(t, err)
	for _, name := range names {
		if filepath.Base(name) != "cache_test.go" {
			t.Errorf("%s: the root has only cache_test.go: move this file beside the code that it tests, or under test/", name)
		}
	}
}

func TestSourceFollowsTheStyle(t *testing.T) {
	for _, extension := range []string{".go", ".lua"} {
		for name, source := range readAll(t, extension) {
			for _, problem := range styleProblems(t, name, source) {
				t.Errorf("%s:%s", name, problem)
			}
		}
	}
}

// styleProblems returns a line number and a message for each breach in a Go or Lua file.
func styleProblems(t *testing.T, name, source string) []string {
	if filepath.Ext(name) == ".lua" {
		return wideComments(source, "--")
	}
	problems := wideComments(source, "//")

	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution)
	redistest.Must(t, err)
	report := func(node ast.Node, message string) {
		problems = append(problems, fmt.Sprintf("%d: %s", positions.Position(node.Pos()).Line, message))
	}
	for node := range ast.Preorder(file) {
		if setup, conditions := header(node); setup != nil && !isTested(setup, conditions) {
			report(node, hiddenStatement)
		}
		for _, statement := range statements(node) {
			if assignsTooMuch(statement) {
				report(statement, multipleAssignment)
			}
		}
	}
	return problems
}

// wideComments checks the comments that are on lines of their own. A directive cannot be wrapped.
func wideComments(source, marker string) (problems []string) {
	for i, line := range strings.Split(source, "\n") {
		text := strings.TrimSpace(line)
		isProse := strings.HasPrefix(text, marker) && !strings.HasPrefix(text, "//go:")
		expanded := strings.ReplaceAll(strings.TrimSuffix(line, "\r"), "\t", "    ")
		if isProse && utf8.RuneCountInString(expanded) > maxCommentWidth {
			problems = append(problems, fmt.Sprintf("%d: %s", i+1, wideComment))
		}
	}
	return problems
}

// header returns the statement in the header of an if or a switch, and what the if or switch tests.
func header(node ast.Node) (setup ast.Stmt, conditions []ast.Node) {
	switch n := node.(type) {
	case *ast.IfStmt:
		return n.Init, []ast.Node{n.Cond}
	case *ast.TypeSwitchStmt:
		return n.Init, []ast.Node{n.Assign}
	case *ast.SwitchStmt:
		if n.Tag != nil {
			conditions = append(conditions, n.Tag)
		}
		for _, clause := range n.Body.List {
			for _, expr := range clause.(*ast.CaseClause).List {
				conditions = append(conditions, expr)
			}
		}
		return n.Init, conditions
	}
	return nil, nil
}

// isTested reports whether setup assigns the results of one expression, at least one of them to a
// variable that the conditions use.
func isTested(setup ast.Stmt, conditions []ast.Node) bool {
	assign, ok := setup.(*ast.AssignStmt)
	if !ok || len(assign.Rhs) > 1 {
		return false
	}
	if assign.Tok != token.DEFINE && assign.Tok != token.ASSIGN {
		return false
	}

	used := make(map[string]bool)
	for _, condition := range conditions {
		for node := range ast.Preorder(condition) {
			if name, ok := node.(*ast.Ident); ok && name.Name != "_" {
				used[name.Name] = true
			}
		}
	}
	return slices.ContainsFunc(assign.Lhs, func(target ast.Expr) bool { return used[types.ExprString(target)] })
}

// statements returns the statements of a block or a case. A for header is not among them, since
// its assignments cannot be split.
func statements(node ast.Node) []ast.Stmt {
	switch n := node.(type) {
	case *ast.BlockStmt:
		return n.List
	case *ast.CaseClause:
		return n.Body
	case *ast.CommClause:
		return n.Body
	}
	return nil
}

// assignsTooMuch reports whether statement assigns several expressions at once, other than in a
// swap or to two plain variables.
func assignsTooMuch(statement ast.Stmt) bool {
	assign, ok := statement.(*ast.AssignStmt)
	if !ok || len(assign.Rhs) == 1 {
		return false
	}
	if len(assign.Rhs) > 2 {
		return true
	}

	same := func(a, b ast.Expr) bool { return types.ExprString(a) == types.ExprString(b) }
	isSwap := same(assign.Lhs[0], assign.Rhs[1]) && same(assign.Lhs[1], assign.Rhs[0])
	setsField := slices.ContainsFunc(assign.Lhs, func(target ast.Expr) bool {
		_, isVariable := target.(*ast.Ident)
		return !isVariable
	})
	return setsField && !isSwap
}

func TestStyleRulesCatchSamples(t *testing.T) {
	fullLine := "\t// " + strings.Repeat("é", maxCommentWidth-len("    // "))
	for code, want := range map[string]string{
		"if v, err := f(); err != nil {}":         "",
		"switch n := f(); { case n > 0: }":        "",
		"switch v := f(); v.(type) {}":            "",
		"if f(); ok {}":                           hiddenStatement,
		"if n += 1; n > 0 {}":                     hiddenStatement,
		"if v := f(); ok {}":                      hiddenStatement,
		"if a, b := f(), g(); a > b {}":           hiddenStatement,
		"if s.n = f(); s.n > 0 {}":                hiddenStatement,
		"if ok {} else if f(); other {}":          hiddenStatement,
		"switch v := f(); kind { case 1: g(v) }":  hiddenStatement,
		"switch v := f(); other.(type) {}":        hiddenStatement,
		"a, b := 1, 2":                            "",
		"s.a, s.b, s.c = f()":                     "",
		"s[i], s[j] = s[j], s[i]":                 "",
		"for a, b, c := 1, 2, 3; a < b; a++ {}":   "",
		"s.a, s.b = 1, 2":                         multipleAssignment,
		"switch { default: a, b, c := 1, 2, 3 }":  multipleAssignment,
		"select { case <-done: a, s[0] = 1, 2; }": multipleAssignment,
		fullLine:         "",
		"f()" + fullLine: "",
		fullLine + ".":   wideComment,
	} {
		problems := styleProblems(t, "sample.go", "package p; func _() {\n"+code+"\n}")
		redistest.Equal(t, code, strings.TrimPrefix(strings.Join(problems, "\n"), "2: "), want)
	}

	problems := styleProblems(t, "sample.lua", strings.Repeat("-", maxCommentWidth+1))
	redistest.Equal(t, "a Lua comment", strings.Join(problems, "\n"), "1: "+wideComment)
}
