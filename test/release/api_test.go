package release

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

const root = "../.."

var (
	update   = flag.Bool("update", false, "add new names to api.txt")
	packages = []string{
		"cache", "cache/cachetest", "codec", "codec/protobuf", "follow", "follow/binlog", "follow/outbox",
		"follow/postgres", "loader", "lock", "redisson", "telemetry/otel", "telemetry/prom",
	}
)

func TestAPIOnlyGrows(t *testing.T) {
	text, err := os.ReadFile("api.txt")
	redistest.Must(t, err)
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	present := listAPI(t)
	for _, line := range recorded {
		if !slices.Contains(present, line) {
			t.Errorf("removed or changed: %s", line)
		}
	}
	if *update && !t.Failed() {
		redistest.Must(t, os.WriteFile("api.txt", []byte(strings.Join(present, "\n")+"\n"), 0o644))
		return
	}
	for _, line := range present {
		if !slices.Contains(recorded, line) {
			t.Errorf("not recorded (run with -update): %s", line)
		}
	}
}

func listAPI(t *testing.T) (lines []string) {
	for _, pkg := range packages {
		paths, err := filepath.Glob(filepath.Join(root, pkg, "*.go"))
		redistest.Must(t, err)
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			redistest.Must(t, err)
			ast.Inspect(file, func(node ast.Node) bool {
				found, isDeclaration := describe(node)
				for _, line := range found {
					lines = append(lines, pkg+": "+line)
				}
				return !isDeclaration
			})
		}
	}
	slices.Sort(lines)
	return lines
}

func describe(node ast.Node) (lines []string, isDeclaration bool) {
	switch d := node.(type) {
	case *ast.FuncDecl:
		name := d.Name.Name
		if d.Recv != nil {
			receiver := types.ExprString(d.Recv.List[0].Type)
			if !ast.IsExported(strings.TrimPrefix(receiver, "*")) {
				return nil, true
			}
			name = "(" + receiver + ") " + name
		}
		if d.Name.IsExported() {
			lines = append(lines, "func "+name+typeParams(d.Type.TypeParams)+strings.TrimPrefix(typeOf(d.Type), "func"))
		}
	case *ast.ValueSpec:
		for _, name := range d.Names {
			if name.IsExported() {
				lines = append(lines, "value "+name.Name)
			}
		}
	case *ast.TypeSpec:
		if d.Name.IsExported() {
			lines = describeType(d)
		}
	default:
		return nil, false
	}
	return lines, true
}

func describeType(d *ast.TypeSpec) []string {
	head := "type " + d.Name.Name + typeParams(d.TypeParams)
	if d.Assign.IsValid() {
		head += " ="
	}
	fields, isStruct := d.Type.(*ast.StructType)
	// An interface is recorded as one line, because a new method breaks its implementers.
	if !isStruct {
		return []string{head + " " + typeOf(d.Type)}
	}
	lines := []string{head + " struct"}
	for _, field := range fields.Fields.List {
		if len(field.Names) == 0 && ast.IsExported(typeOf(field.Type)) {
			lines = append(lines, "field "+d.Name.Name+" embeds "+typeOf(field.Type))
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, "field "+d.Name.Name+"."+name.Name+" "+typeOf(field.Type))
			}
		}
	}
	return lines
}

func typeParams(list *ast.FieldList) string {
	if list == nil {
		return ""
	}
	params := types.ExprString(&ast.FuncType{Params: list})
	return "[" + params[len("func("):len(params)-1] + "]"
}

// typeOf formats a type without the names of parameters, which are free to change.
func typeOf(expr ast.Expr) string {
	ast.Inspect(expr, func(node ast.Node) bool {
		if f, ok := node.(*ast.FuncType); ok {
			unname(f.Params)
			unname(f.Results)
		}
		return true
	})
	return types.ExprString(expr)
}

func unname(list *ast.FieldList) {
	if list == nil {
		return
	}
	var fields []*ast.Field
	for _, field := range list.List {
		for range max(1, len(field.Names)) {
			fields = append(fields, &ast.Field{Type: field.Type})
		}
	}
	list.List = fields
}
